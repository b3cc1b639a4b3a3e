//! The Service controller. It adds a finalizer before it creates anything, and removes it when all resources are
//! deleted.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;
use sexton_runtime::internal::{ObjectKey, Requeue, Trigger};
use tokio::time::Instant;

use super::ControllerContext;
use super::error::{ReconcileError, Result};
use super::queue::{self, Expectations};
use super::watch::{self, IsManaged, Watches};
use crate::cloud::{Provisioner, SearchScope, Stack, Write};
use crate::cluster::{EventType, Object};
use crate::decide::service::{self, Desired, FINALIZER, Plan, Planner};
use crate::decide::{OwnerIdentity, has_finalizer};

/// Enough plans to replace a load balancer. After this many, other Services get a turn.
const MAX_PLANS: usize = 12;

impl From<&Service> for IsManaged {
    fn from(service: &Service) -> Self {
        Self(service::sexton_class(service).is_some() || has_finalizer(&service.metadata, FINALIZER))
    }
}

/// A Service's resources when nothing was left to do, from which a change of nodes alone can be planned.
struct Settled<Stack> {
    stack: Stack,
    resource_version: Option<String>,
    node_generation: u64,
    resync_at: Instant,
}

pub(super) async fn run<C: Provisioner>(
    context: &ControllerContext<'_, C>,
    planner: &C::Planner,
    watches: &impl Watches,
) {
    let services = watch::objects::<Service>(watches).map(|record| Trigger::Object {
        key: record.uid.clone(),
        object: Some(record.key.clone()),
        is_managed: record.data.0,
    });
    let triggers = futures::stream::select(services, context.nodes.changed().map(|()| Trigger::All));
    let reconcile = async |uid: &str,
                           object: Option<ObjectKey>,
                           expectations: &mut Expectations,
                           settled: &mut Option<Settled<_>>| {
        let ObjectKey { namespace, name } = object.unwrap_or_default();
        let owner = context.owner(uid, &namespace, &name);
        let mut reconciler = Reconciler { context, planner, owner, expectations, settled, service: None };
        let outcome = reconciler.reconcile().await;
        if let (Err(error), Some(service)) = (&outcome, &reconciler.service) {
            context.record_error(service, "SyncLoadBalancerFailed", error).await;
        }
        outcome
    };
    queue::run("service", context.status, triggers, reconcile).await;
}

/// One reconcile of one Service.
struct Reconciler<'a, C: Provisioner> {
    context: &'a ControllerContext<'a, C>,
    planner: &'a C::Planner,
    owner: OwnerIdentity,
    expectations: &'a mut Expectations,
    settled: &'a mut Option<Settled<Stack<C>>>,
    /// As it was last read; `None` if it is gone.
    service: Option<Service>,
}

impl<C: Provisioner> Reconciler<'_, C> {
    async fn reconcile(&mut self) -> Result<Requeue> {
        let (ControllerContext { cloud, cluster, nodes, period, .. }, mut last_plan) = (self.context, None);
        for _ in 0..MAX_PLANS {
            let found = cluster.get::<Service>(&self.owner.namespace, &self.owner.name).await?;
            self.service = found.filter(|found| found.uid() == self.owner.uid);
            let class = self.service.as_ref().and_then(service::sexton_class);
            if class.is_some_and(|class| class != C::PROFILE.load_balancer_class) {
                return Ok(Requeue::Never);
            }
            let is_protected = self.service.as_ref().is_some_and(|service| has_finalizer(&service.metadata, FINALIZER));
            let active =
                self.service.as_ref().filter(|each| class.is_some() && each.metadata.deletion_timestamp.is_none());
            let spec = match active.map(|service| (service, self.planner.spec(service))) {
                None => None,
                Some((service, Err(reason))) => {
                    let message = format!("Nothing is made or changed: {reason}");
                    cluster.record_event(service, EventType::Warning, "Refused", &message).await;
                    return Ok(Requeue::After(*period));
                }
                Some((service, Ok(_))) if !is_protected => {
                    cluster.set_finalizer(service, FINALIZER, true).await?;
                    self.expectations.begin();
                    let message = "Making the load balancer";
                    cluster.record_event(service, EventType::Normal, "EnsuringLoadBalancer", message).await;
                    continue;
                }
                Some((_, Ok(spec))) => Some(spec),
            };
            if let Some(requeue) = self.follow_nodes().await? {
                return Ok(requeue);
            }
            // Without the finalizer, only a late create of Sexton's can remain, and that has Sexton's name.
            let scope = if spec.is_none() && is_protected { SearchScope::All } else { SearchScope::ByName };
            let stack = cloud.stack(&self.owner, scope).await?;
            if self.expectations.awaits_creates(C::Planner::ids(&stack)) {
                return Ok(Requeue::Poll);
            }
            let node_generation = nodes.generation();
            let plan = match &spec {
                None => C::Planner::plan_delete(&stack),
                Some(spec) => {
                    let (name, targets) = (&service::name_for(&self.owner.uid), &self.targets(&stack).await?);
                    let published = self.service.as_ref().and_then(service::published);
                    self.planner.plan_ensure(&Desired { name, spec, targets, published }, &stack)
                }
            };
            match spec {
                Some(_) if plan.is_done() => {
                    let (resource_version, resync_at) = (self.resource_version(), Instant::now() + *period);
                    *self.settled = Some(Settled { stack, resource_version, node_generation, resync_at });
                    return Ok(Requeue::After(*period));
                }
                None if plan.is_done() => return self.remove_finalizer().await.map(|()| Requeue::Never),
                // This plan was already carried out, and the cloud does not show its effect yet.
                _ if last_plan.as_ref() == Some(&plan) => break,
                _ => self.carry_out(&plan).await?,
            }
            if plan.is_pending {
                break;
            }
            last_plan = Some(plan);
        }
        Ok(Requeue::Poll)
    }

    fn resource_version(&self) -> Option<String> {
        self.service.as_ref()?.metadata.resource_version.clone()
    }

    async fn targets(&self, stack: &Stack<C>) -> Result<BTreeSet<String>> {
        let nodes = self.context.nodes.targets(C::Planner::target).await?;
        Ok(self.context.cloud.usable_targets(self.planner, nodes, stack).await?)
    }

    /// Updates the targets without a listing, if only nodes have changed since the Service was settled.
    async fn follow_nodes(&mut self) -> Result<Option<Requeue>> {
        let node_generation = self.context.nodes.generation();
        let Some(mut settled) = self.settled.take().filter(|settled| {
            settled.resource_version == self.resource_version()
                && settled.node_generation != node_generation
                && Instant::now() < settled.resync_at
                && !self.expectations.is_recheck_due()
        }) else {
            return Ok(None);
        };
        let targets = self.targets(&settled.stack).await?;
        let Some(writes) = C::Planner::retarget(&mut settled.stack, &targets) else { return Ok(None) };
        self.carry_out(&writes.into()).await?;
        let delay = settled.resync_at.saturating_duration_since(Instant::now());
        *self.settled = Some(Settled { node_generation, ..settled });
        Ok(Some(Requeue::After(delay)))
    }

    async fn remove_finalizer(&mut self) -> Result<()> {
        let cluster = self.context.cluster;
        let Some(mut service) = self.service.clone().filter(|each| has_finalizer(&each.metadata, FINALIZER)) else {
            return Ok(());
        };
        self.expectations.schedule_rechecks();
        // Under another class the status is another controller's.
        if service::sexton_class(&service).is_some() && service::published(&service).is_some() {
            service = cluster.set_status(&service, json!({"loadBalancer": {"ingress": null}})).await?;
        }
        cluster.set_finalizer(&service, FINALIZER, false).await?;
        let message = "Nothing of the load balancer is left";
        cluster.record_event(&service, EventType::Normal, "DeletedLoadBalancer", message).await;
        Ok(())
    }

    /// Does all of it even if parts fail. Returns the first error that is not transient, or else the first error.
    async fn carry_out(&mut self, plan: &Plan<Write<C>>) -> Result<()> {
        let mut errors = Vec::new();
        // First, so that clients have moved before a surplus load balancer goes.
        if let Some(address) = &plan.publish {
            self.publish(address).await?;
        }
        for write in &plan.writes {
            tracing::debug!(namespace = self.owner.namespace, service = self.owner.name, ?write, "writing");
            let outcome = self.context.cloud.apply(self.planner, &self.owner, write).await;
            if C::Planner::is_create(write) {
                self.expectations.record_create(outcome.iter().flatten().next());
            }
            errors.extend(outcome.err().map(ReconcileError::from));
        }
        errors.extend(plan.failure.as_ref().map(ReconcileError::other));
        errors.into_iter().min_by_key(ReconcileError::is_transient).map_or(Ok(()), Err)
    }

    async fn publish(&self, address: &str) -> Result<()> {
        let (Some(service), cluster) = (&self.service, self.context.cluster) else { return Ok(()) };
        let field = if address.parse::<IpAddr>().is_ok() { "ip" } else { "hostname" };
        cluster.set_status(service, json!({"loadBalancer": {"ingress": [{field: address}]}})).await?;
        let message = format!("The load balancer is {address}");
        cluster.record_event(service, EventType::Normal, "EnsuredLoadBalancer", &message).await;
        Ok(())
    }
}
