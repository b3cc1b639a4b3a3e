//! What an administrator can choose.

use std::time::Duration;

use crate::model::policy::Policy;

/// Which controllers run, and how. The defaults are those of `sexton run`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// Whether the garbage collector runs.
    pub collect_garbage: bool,
    /// The most requests that the garbage collector has in flight.
    pub concurrent_gc_syncs: usize,
    /// How long an orphaning deletion waits while a kind that could hold dependents is unreadable.
    pub orphan_wait: Duration,
    /// Whether the namespace controller runs.
    pub delete_namespaces: bool,
    /// The most requests that the namespace controller has in flight.
    pub concurrent_namespace_syncs: usize,
    /// How often a namespace that is waiting is listed anew, whatever the watches show. Zero stands for never.
    pub namespace_sync_period: Duration,
    /// How long after its deletion a namespace stays at least, for creates that are still in admission.
    pub namespace_settle_time: Duration,
    /// How much longer it may stay, to share the lists that prove it empty with the namespaces deleted after it.
    pub namespace_batch_time: Duration,
    /// A cascade that breaks [`Rule::DataLoss`](crate::Rule::DataLoss) or the limit on its size is held. Protected
    /// objects are never deleted, whatever this says.
    pub brake: Policy,
    /// Whether the quota controller runs.
    pub count_quotas: bool,
    /// The most requests that the quota controller has in flight.
    pub concurrent_resource_quota_syncs: usize,
    /// How often each quota is counted anew, whatever the watches show. Zero stands for never.
    pub resource_quota_sync_period: Duration,
    /// Whether a PersistentVolumeClaim that is being deleted is released once no pod uses it.
    pub protect_claims: bool,
    /// Whether a PersistentVolume that is being deleted is released once no claim uses it.
    pub protect_volumes: bool,
    /// Whether the pod garbage collector runs.
    pub collect_pods: bool,
    /// How many finished pods it keeps. Zero stands for all.
    pub terminated_pod_gc_threshold: usize,
    /// Whether a Job is deleted when its `ttlSecondsAfterFinished` has passed.
    pub expire_jobs: bool,
    /// The most requests that are in flight for that.
    pub concurrent_ttl_after_finished_syncs: usize,
    /// Whether a deleted pod's grace period is cut short. Only for a cluster without kubelets.
    pub finish_pods: bool,
    /// Whether each namespace gets its `default` ServiceAccount.
    pub create_service_accounts: bool,
    /// The most requests a second, apart from watches, their lists and the Lease. `None` sets no limit.
    pub qps: Option<f64>,
    /// How many requests may exceed `qps` at once.
    pub burst: u32,
    /// Whether the caller only pretends to write. The engine then reports what it would have deleted and is still there.
    pub dry_run: bool,
    /// Whether rounds of the barrier are spaced out. `plan` turns this off, because it would take a pause for the end.
    pub(crate) spaces_barriers: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            collect_garbage: true,
            concurrent_gc_syncs: 20,
            orphan_wait: Duration::from_secs(300),
            delete_namespaces: true,
            concurrent_namespace_syncs: 10,
            namespace_sync_period: Duration::from_secs(300),
            namespace_settle_time: Duration::from_secs(1),
            namespace_batch_time: Duration::ZERO,
            brake: Policy::default(),
            count_quotas: true,
            concurrent_resource_quota_syncs: 5,
            resource_quota_sync_period: Duration::from_secs(300),
            protect_claims: false,
            protect_volumes: false,
            collect_pods: false,
            terminated_pod_gc_threshold: 12_500,
            expire_jobs: false,
            concurrent_ttl_after_finished_syncs: 5,
            finish_pods: false,
            create_service_accounts: false,
            qps: None,
            burst: 30,
            dry_run: false,
            spaces_barriers: true,
        }
    }
}
