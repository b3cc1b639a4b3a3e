//! Services: a finalizer first, then a load balancer, and in the end nothing.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::queue::{self, Memory, Outcome, Trigger};
use super::{Shared, watch};
use crate::aws::{Search, Site, Stamp, Subnets};
use crate::cluster::{Object, Tone};
use crate::decide::balancing::{self, FINALIZER, Stack, Step, Wish};
use crate::decide::has_finalizer;
use crate::decide::resource::Kind;

/// More than a balancer's replacement takes. Others get their turn after this many lists of steps.
const MOST_ROUNDS: usize = 12;

struct ConcernsUs(bool);

impl From<&Service> for ConcernsUs {
    fn from(service: &Service) -> Self {
        Self(balancing::concerns_us(service))
    }
}

pub(super) async fn run(shared: &Shared<'_>, subnets: &Subnets) {
    let services = watch::touched::<Service, ConcernsUs>(shared.caches).map(|seen| Trigger::Object {
        key: seen.uid.clone(),
        place: Some((seen.namespace.clone(), seen.name.clone())),
        ours: seen.facts.0,
    });
    let triggers = futures::stream::select(services, shared.nodes.changed().map(|()| Trigger::All));
    queue::run(("service", shared.board), triggers, async |uid: &str, memory: &mut Memory| {
        let (namespace, name) = memory.place.clone().unwrap_or_default();
        let stamp = shared.stamp(uid).for_service(&namespace, &name);
        let mut look = Look { shared, subnets, stamp, uid, namespace, name, memory, service: None };
        let outcome = look.converge().await;
        if let (Err(error), Some(service)) = (&outcome, &look.service) {
            shared.cluster.tell_of(service, "SyncLoadBalancerFailed", error).await;
        }
        outcome
    })
    .await;
}

/// One look at one Service.
struct Look<'a> {
    shared: &'a Shared<'a>,
    subnets: &'a Subnets,
    stamp: Stamp,
    uid: &'a str,
    namespace: String,
    name: String,
    memory: &'a mut Memory,
    /// As it was last read; `None` if it is gone.
    service: Option<Service>,
}

fn announced(service: &Service) -> Option<&str> {
    service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.hostname.as_deref()
}

impl Look<'_> {
    async fn converge(&mut self) -> Result<Outcome> {
        let (cluster, mut last) = (self.shared.cluster, Vec::new());
        for _ in 0..MOST_ROUNDS {
            self.service =
                cluster.get::<Service>(&self.namespace, &self.name).await?.filter(|found| found.uid() == self.uid);
            let is_held = self.service.as_ref().is_some_and(|service| has_finalizer(&service.metadata, FINALIZER));
            let wanting = self
                .service
                .as_ref()
                .filter(|each| balancing::is_ours(each) && each.metadata.deletion_timestamp.is_none());
            let wish = match wanting.map(|service| (service, Wish::of(service, self.subnets.public.len()))) {
                None => None,
                Some((service, Err(reason))) => {
                    cluster
                        .tell(service, Tone::Warning, "Refused", &format!("Nothing is made or changed: {reason}"))
                        .await;
                    return Ok(Outcome::Stands(self.shared.period));
                }
                Some((service, Ok(_))) if !is_held => {
                    cluster.set_finalizer(service, FINALIZER, true).await?;
                    cluster.tell(service, Tone::Normal, "EnsuringLoadBalancer", "Making the load balancer").await;
                    continue;
                }
                Some((_, Ok(wish))) => Some(wish),
            };
            // Whatever shows late was made by Sexton, and so has its name.
            let search = if wish.is_none() && is_held { Search::Everywhere } else { Search::ByName };
            let stack = self.shared.cloud.stack(&self.stamp, search).await?;
            if self.memory.misses_any(stack.ids()) {
                return Ok(Outcome::Waiting);
            }
            let steps = match &wish {
                Some(wish) => self.steps_towards(wish, &stack).await?,
                None => balancing::dismantle(&stack),
            };
            match wish {
                Some(_) if steps.is_empty() => return Ok(Outcome::Stands(self.shared.period)),
                None if steps.is_empty() => return self.let_go().await.map(|()| Outcome::Done),
                // They were taken, and AWS does not show that yet.
                _ if steps == last => break,
                _ => self.take_all(&steps).await?,
            }
            last = steps;
        }
        Ok(Outcome::Waiting)
    }

    fn site(&self) -> Site<'_> {
        Site { cloud: self.shared.cloud, subnets: self.subnets, stamp: &self.stamp }
    }

    async fn steps_towards(&self, wish: &Wish, stack: &Stack) -> Result<Vec<Step>> {
        let is_registered = |instance: &String| stack.groups.iter().all(|group| group.instances.contains(instance));
        let (mut nodes, new): (BTreeSet<_>, BTreeSet<_>) =
            self.shared.nodes.targets().await?.into_iter().partition(is_registered);
        nodes.extend(self.site().registrable(Vec::from_iter(new)).await?);
        let (name, announced) = (balancing::name_for(self.uid), self.service.as_ref().and_then(announced));
        Ok(balancing::build(&name, wish, stack, &nodes, self.subnets.public.len(), announced))
    }

    async fn let_go(&mut self) -> Result<()> {
        let cluster = self.shared.cluster;
        let Some(mut service) = self.service.clone().filter(|each| has_finalizer(&each.metadata, FINALIZER)) else {
            return Ok(());
        };
        self.memory.doubt();
        // Under another class the status is another controller's.
        if balancing::is_ours(&service) && announced(&service).is_some() {
            service = cluster.set_status(&service, json!({"loadBalancer": {"ingress": null}})).await?;
        }
        cluster.set_finalizer(&service, FINALIZER, false).await?;
        cluster.tell(&service, Tone::Normal, "DeletedLoadBalancer", "Nothing of the load balancer is left").await;
        Ok(())
    }

    /// Takes every step whatever fails, and gives the worst error.
    async fn take_all(&mut self, steps: &[Step]) -> Result<()> {
        let mut errors = Vec::new();
        for step in steps {
            if step.creates() {
                self.memory.doubt();
            }
            match self.take(step).await {
                Ok(made) => self.memory.expect(made),
                Err(error) => errors.push(error),
            }
        }
        errors.into_iter().min_by_key(queue::is_routine).map_or(Ok(()), Err)
    }

    /// Gives the id of what the step made.
    async fn take(&self, step: &Step) -> Result<Option<String>> {
        let (site, Shared { cloud, cluster, .. }) = (self.site(), self.shared);
        tracing::debug!(namespace = self.namespace, service = self.name, ?step, "taking a step");
        match step {
            Step::CreateSecurityGroup => return Ok(site.create_security_group().await?),
            Step::AllocateAddress => return Ok(site.allocate_address().await?),
            Step::CreateGroup { name, backend } => return Ok(site.create_group(name, *backend).await?),
            Step::CreateBalancer { public, security_group, addresses, allocated } => {
                return Ok(site.create_balancer(*public, security_group, addresses, *allocated).await?);
            }
            Step::CreateListener { balancer, port, protocol, group } => {
                return Ok(site.create_listener(balancer, *port, *protocol, group).await?);
            }
            Step::Open { security_group, openings } => site.open(security_group, openings).await?,
            Step::Close { security_group, openings } => site.close(security_group, openings).await?,
            Step::Register { group, instances } => site.register(group, instances).await?,
            Step::Deregister { group, instances } => site.deregister(group, instances).await?,
            Step::Guard { balancer, security_group } => site.guard(balancer, security_group).await?,
            Step::Forward { listener, group } => site.forward(listener, group).await?,
            Step::DeleteListener { listener } => site.delete_listener(listener).await?,
            Step::Delete(kind, id) => {
                let groups = if *kind == Kind::SecurityGroup { std::slice::from_ref(id) } else { &[] };
                cloud.delete(*kind, id, &cloud.ties(groups).await?).await?;
            }
            Step::Announce { hostname } => {
                let Some(service) = &self.service else { return Ok(None) };
                cluster.set_status(service, json!({"loadBalancer": {"ingress": [{"hostname": hostname}]}})).await?;
                let message = format!("The load balancer is {hostname}");
                cluster.tell(service, Tone::Normal, "EnsuredLoadBalancer", &message).await;
            }
            Step::Complain(complaint) => return Err(anyhow!("{complaint}")),
        }
        Ok(None)
    }
}
