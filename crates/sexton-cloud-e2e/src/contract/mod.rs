//! What every cloud's program must do.

mod chart;
mod faults;
mod sweep;
mod volumes;

pub use self::chart::*;
pub use self::faults::*;
pub use self::sweep::*;
pub use self::volumes::*;

/// Declares each test of the contract for one [`TestCloud`](crate::TestCloud).
#[macro_export]
macro_rules! contract_tests {
    ($cloud:ty) => {
        $crate::contract_tests!(
            $cloud:
            it_converges_though_each_write_kills_it_twice
            an_owner_that_is_deleted_after_any_write_leaves_nothing
            throttling_server_errors_and_lost_replies_only_cost_time
            each_reclaim_policy_is_carried_out_as_it_stands_at_the_end
            a_sweep_writes_only_when_it_is_told_to_and_has_read_everything
            a_teardown_waits_for_the_servers_to_go_and_survives_a_crash
            the_charts_replicas_share_the_work_by_taking_turns
        );
    };
    ($cloud:ty: $($name:ident)*) => {
        $(
            #[tokio::test]
            async fn $name() {
                $crate::contract::$name::<$cloud>().await;
            }
        )*
    };
}
