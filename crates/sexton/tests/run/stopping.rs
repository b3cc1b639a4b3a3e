//! Signals.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use sexton_e2e::{Home, PooledCluster, TIMEOUT, bare_cluster, exec_user, kubeconfig_of, wait_until, with_user};

use crate::SEXTON;

#[tokio::test]
async fn a_signal_ends_it_cleanly_with_watches_open() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    for signal in [Signal::TERM, Signal::INT] {
        let mut sexton = home.run(&cluster.admin_config(), &[]).watching().await;
        cluster.cascade().await;
        sexton.signal(signal);
        assert_eq!(sexton.exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn sigterm_ends_it_cleanly_while_the_server_is_down() {
    let (cluster, home) = (bare_cluster().await, Home::new(SEXTON));
    let config = kubeconfig_of(&cluster);
    let mut early = home.run(&config, &["-v=3"]).watching().await;
    cluster.stop().await.unwrap();
    let mut late = home.run(&config, &[]);
    for sexton in [&mut early, &mut late] {
        sexton.logged("cannot connect").await;
        sexton.stop().await;
    }
}

#[tokio::test]
async fn sigterm_ends_it_cleanly_and_an_exec_plugin_that_hangs_too() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    // The plugin shares Sexton's standard error, so that pipe ends only when both are gone.
    home.write("config", with_user(cluster.admin_config(), exec_user("touch started; exec sleep 120")).to_string());
    let mut command = tokio::process::Command::from(home.sexton(&["--kubeconfig=config"]));
    let sexton = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    wait_until("the plugin runs", async || home.path("started").exists()).await;
    kill_process(Pid::from_raw(sexton.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
    let output = tokio::time::timeout(TIMEOUT, sexton.wait_with_output()).await.expect("the plugin lives on");
    assert_eq!(output.unwrap().status.code(), Some(0));
}

#[tokio::test]
async fn a_second_signal_cuts_the_stop_short() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    wait_until("the second signal comes before the stop is over", async || {
        let mut sexton = home.run(&cluster.admin_config(), &[]).watching().await;
        // A stop is brief, so both signals are sent while it is paused.
        for signal in [Signal::STOP, Signal::TERM, Signal::INT, Signal::CONT] {
            sexton.signal(signal);
        }
        let code = sexton.exit_code().await;
        assert!(matches!(code, Some(0 | 130 | 143)), "{code:?}");
        code != Some(0)
    })
    .await;
}
