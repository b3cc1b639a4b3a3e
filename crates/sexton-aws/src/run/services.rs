//! The Service controller. It adds a finalizer before it creates anything, and removes it when all resources are
//! deleted.

use std::collections::BTreeSet;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::ControllerContext;
use super::error::{ReconcileError, Result};
use super::watch::{self, IsManaged, ObjectKey};
use super::work_queue::{self, Action, KeyState, Trigger};
use crate::aws::{OwnerTags, SearchScope, StackWriter, Subnets};
use crate::cluster::{EventType, Object};
use crate::decide::has_finalizer;
use crate::decide::load_balancer::{self, DesiredStack, FINALIZER, LoadBalancerSpec, Stack, Step};
use crate::decide::resource::Kind;

/// Enough plans to replace a load balancer. After this many, other Services get a turn.
const MAX_PLANS: usize = 12;

impl From<&Service> for IsManaged {
    fn from(service: &Service) -> Self {
        Self(load_balancer::is_managed(service))
    }
}

pub(super) async fn run(context: &ControllerContext<'_>, subnets: &Subnets) {
    let services = watch::objects::<Service>(context.caches).map(|record| Trigger::Object {
        key: record.uid.clone(),
        object: Some(record.key.clone()),
        is_managed: record.data.0,
    });
    let triggers = futures::stream::select(services, context.nodes.changed().map(|()| Trigger::All));
    work_queue::run("service", context.status, triggers, async |uid: &str, state: &mut KeyState| {
        let ObjectKey { namespace, name } = state.object.clone().unwrap_or_default();
        let owner_tags = context.owner_tags(uid).for_service(&namespace, &name);
        let mut reconciler = Reconciler { context, subnets, owner_tags, uid, namespace, name, state, service: None };
        let outcome = reconciler.reconcile().await;
        if let (Err(error), Some(service)) = (&outcome, &reconciler.service) {
            context.record_error(service, "SyncLoadBalancerFailed", error).await;
        }
        outcome
    })
    .await;
}

/// One reconcile of one Service.
struct Reconciler<'a> {
    context: &'a ControllerContext<'a>,
    subnets: &'a Subnets,
    owner_tags: OwnerTags,
    uid: &'a str,
    namespace: String,
    name: String,
    state: &'a mut KeyState,
    /// As it was last read; `None` if it is gone.
    service: Option<Service>,
}

fn status_hostname(service: &Service) -> Option<&str> {
    service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.hostname.as_deref()
}

impl Reconciler<'_> {
    async fn reconcile(&mut self) -> Result<Action> {
        let (cluster, mut last_steps) = (self.context.cluster, Vec::new());
        for _ in 0..MAX_PLANS {
            self.service =
                cluster.get::<Service>(&self.namespace, &self.name).await?.filter(|found| found.uid() == self.uid);
            let is_protected = self.service.as_ref().is_some_and(|service| has_finalizer(&service.metadata, FINALIZER));
            let active = self
                .service
                .as_ref()
                .filter(|each| load_balancer::has_sexton_class(each) && each.metadata.deletion_timestamp.is_none());
            let spec = match active
                .map(|service| (service, LoadBalancerSpec::from_service(service, self.subnets.ids.public.len())))
            {
                None => None,
                Some((service, Err(reason))) => {
                    cluster
                        .record_event(
                            service,
                            EventType::Warning,
                            "Refused",
                            &format!("Nothing is made or changed: {reason}"),
                        )
                        .await;
                    return Ok(Action::ResyncAfter(self.context.period));
                }
                Some((service, Ok(_))) if !is_protected => {
                    cluster.set_finalizer(service, FINALIZER, true).await?;
                    cluster
                        .record_event(service, EventType::Normal, "EnsuringLoadBalancer", "Making the load balancer")
                        .await;
                    continue;
                }
                Some((_, Ok(spec))) => Some(spec),
            };
            // Without the finalizer, only a late create of Sexton's can remain, and that has Sexton's name.
            let scope = if spec.is_none() && is_protected { SearchScope::All } else { SearchScope::ByName };
            let stack = self.context.cloud.stack(&self.owner_tags, scope).await?;
            if self.state.awaits_creates(stack.ids()) {
                return Ok(Action::Poll);
            }
            let steps = match &spec {
                Some(spec) => self.plan(spec, &stack).await?,
                None => load_balancer::plan_delete(&stack),
            };
            match spec {
                Some(_) if steps.is_empty() => return Ok(Action::ResyncAfter(self.context.period)),
                None if steps.is_empty() => return self.remove_finalizer().await.map(|()| Action::AwaitChange),
                // These steps were already applied, and AWS does not show their effect yet.
                _ if steps == last_steps => break,
                _ => self.apply_all(&steps).await?,
            }
            last_steps = steps;
        }
        Ok(Action::Poll)
    }

    fn writer(&self) -> StackWriter<'_> {
        StackWriter { cloud: self.context.cloud, subnets: self.subnets, owner_tags: &self.owner_tags }
    }

    async fn plan(&self, spec: &LoadBalancerSpec, stack: &Stack) -> Result<Vec<Step>> {
        let is_registered = |instance: &String| {
            stack.target_groups.iter().all(|target_group| target_group.instances.contains(instance))
        };
        let (mut nodes, new): (BTreeSet<_>, BTreeSet<_>) =
            self.context.nodes.targets().await?.into_iter().partition(is_registered);
        nodes.extend(self.writer().registrable(Vec::from_iter(new)).await?);
        let desired = DesiredStack {
            name: &load_balancer::name_for(self.uid),
            spec,
            nodes: &nodes,
            subnet_count: self.subnets.ids.public.len(),
            published_hostname: self.service.as_ref().and_then(status_hostname),
        };
        Ok(load_balancer::plan_ensure(desired, stack))
    }

    async fn remove_finalizer(&mut self) -> Result<()> {
        let cluster = self.context.cluster;
        let Some(mut service) = self.service.clone().filter(|each| has_finalizer(&each.metadata, FINALIZER)) else {
            return Ok(());
        };
        self.state.schedule_rechecks();
        // Under another class the status is another controller's.
        if load_balancer::has_sexton_class(&service) && status_hostname(&service).is_some() {
            service = cluster.set_status(&service, json!({"loadBalancer": {"ingress": null}})).await?;
        }
        cluster.set_finalizer(&service, FINALIZER, false).await?;
        cluster
            .record_event(&service, EventType::Normal, "DeletedLoadBalancer", "Nothing of the load balancer is left")
            .await;
        Ok(())
    }

    /// Applies every step even if some fail. Returns the first error that is not transient, or else the first error.
    async fn apply_all(&mut self, steps: &[Step]) -> Result<()> {
        let mut errors = Vec::new();
        for step in steps {
            if step.is_create() {
                self.state.schedule_rechecks();
            }
            match self.apply(step).await {
                Ok(created) => self.state.expect_created(created),
                Err(error) => errors.push(error),
            }
        }
        errors.into_iter().min_by_key(ReconcileError::is_transient).map_or(Ok(()), Err)
    }

    /// Returns the id of the resource that the step created, if any.
    async fn apply(&self, step: &Step) -> Result<Option<String>> {
        let (writer, ControllerContext { cloud, cluster, .. }) = (self.writer(), self.context);
        tracing::debug!(namespace = self.namespace, service = self.name, ?step, "applying a step");
        match step {
            Step::CreateSecurityGroup => return Ok(writer.create_security_group().await?),
            Step::AllocateAddress => return Ok(writer.allocate_address().await?),
            Step::CreateTargetGroup { name, backend } => return Ok(writer.create_target_group(name, *backend).await?),
            Step::CreateLoadBalancer(new) => return Ok(writer.create_load_balancer(new).await?),
            Step::CreateListener(new) => return Ok(writer.create_listener(new).await?),
            Step::AuthorizeIngress { security_group, ingress_rules } => {
                writer.authorize_ingress(security_group, ingress_rules).await?
            }
            Step::RevokeIngress { security_group, ingress_rules } => {
                writer.revoke_ingress(security_group, ingress_rules).await?
            }
            Step::RegisterTargets { target_group, instances } => {
                writer.register_targets(target_group, instances).await?
            }
            Step::DeregisterTargets { target_group, instances } => {
                writer.deregister_targets(target_group, instances).await?
            }
            Step::SetSecurityGroups { load_balancer, security_group } => {
                writer.set_security_groups(load_balancer, security_group).await?
            }
            Step::ModifyListener { listener, target_group } => writer.modify_listener(listener, target_group).await?,
            Step::DeleteListener { listener } => writer.delete_listener(listener).await?,
            Step::Delete(kind, id) => {
                let ids = if *kind == Kind::SecurityGroup { std::slice::from_ref(id) } else { &[] };
                cloud.delete(*kind, id, &cloud.dependencies(ids).await?).await?;
            }
            Step::UpdateStatus { hostname } => {
                let Some(service) = &self.service else { return Ok(None) };
                cluster.set_status(service, json!({"loadBalancer": {"ingress": [{"hostname": hostname}]}})).await?;
                let message = format!("The load balancer is {hostname}");
                cluster.record_event(service, EventType::Normal, "EnsuredLoadBalancer", &message).await;
            }
            Step::Fail(message) => return Err(ReconcileError::other(message)),
        }
        Ok(None)
    }
}
