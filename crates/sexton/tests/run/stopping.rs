//! Signals.

use rustix::process::Signal;

use crate::support::{Home, Shared, exec_user, kubeconfig_of, start_cluster, wait_until, with_user};

#[tokio::test]
async fn a_signal_ends_it_cleanly_with_watches_open() {
    let (shared, home) = (Shared::turn().await, Home::new());
    for signal in [Signal::TERM, Signal::INT] {
        let mut sexton = home.run(&shared.kubeconfig(), &[]).watching().await;
        shared.cascade().await;
        sexton.signal(signal);
        assert_eq!(sexton.exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn sigterm_ends_it_cleanly_while_the_server_is_down() {
    let (cluster, home) = (start_cluster().await, Home::new());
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
async fn sigterm_ends_it_cleanly_while_an_exec_plugin_hangs() {
    let (shared, home) = (Shared::turn().await, Home::new());
    // Reads the standard input, which the test holds open until it ends.
    let mut sexton = home.run(&with_user(shared.kubeconfig(), exec_user("touch started; cat")), &[]);
    wait_until("the plugin runs", async || home.path("started").exists()).await;
    sexton.stop().await;
}

#[tokio::test]
async fn a_second_signal_cuts_the_stop_short() {
    let (shared, home) = (Shared::turn().await, Home::new());
    wait_until("the second signal comes before the stop is over", async || {
        let mut sexton = home.run(&shared.kubeconfig(), &[]).watching().await;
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
