//! One kubeconfig, given to both kubectl and Sexton.

use std::path::Path;

use sexton_e2e::{Home, Process};
use sexton_testenv::Cluster;

use crate::SEXTON;

/// Both must connect, or both must fail and Sexton give `refusal` as its reason. Returns what Sexton printed.
pub(crate) async fn agree(
    cluster: &Cluster,
    home: &Home,
    kubeconfig: &str,
    environment: &[(&str, &str)],
    refusal: Option<&str>,
) -> String {
    home.write("config", kubeconfig);
    let start = |program: &Path, arguments: [&str; 2]| {
        let mut command = home.command(program);
        Process::spawn(command.args(arguments).env("KUBECONFIG", "config").envs(environment.iter().copied()))
    };
    let mut kubectl = start(cluster.kubectl(), ["get", "--raw=/api/v1/namespaces/default"]);
    let mut sexton = start(SEXTON.as_ref(), ["why", "ns/default"]);
    for process in [&mut kubectl, &mut sexton] {
        assert_eq!(process.exit_code().await == Some(0), refusal.is_none(), "{environment:?} {kubeconfig}");
    }
    assert!(sexton.log().contains(refusal.unwrap_or_default()), "expected {refusal:?} for {kubeconfig}");
    sexton.log()
}
