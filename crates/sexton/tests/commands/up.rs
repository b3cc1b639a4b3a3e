//! `sexton up` as a user runs it, on the real servers.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sexton_e2e::{Scratch, wait_blocking};

use crate::SEXTON;

/// A run with a pipe for its input and files for its output. A drop kills it.
struct Up {
    process: Child,
    scratch: Scratch,
}

impl Up {
    fn start(arguments: &[&str]) -> Self {
        let scratch = Scratch::new();
        Self::spawn(scratch.command(SEXTON).arg("up").args(arguments), scratch)
    }

    fn with_script(script: &str) -> Self {
        Self::start(&["--", "sh", "-c", script])
    }

    /// Its input is typed on a terminal, which util-linux's `script` provides.
    fn on_terminal(script: &str) -> Self {
        let scratch = Scratch::new();
        let mut terminal = scratch.command("script");
        terminal.args(["-qec", r#"exec "$SEXTON" up -- sh -c "$SCRIPT""#, "/dev/null"]);
        Self::spawn(terminal.envs([("SHELL", "/bin/sh"), ("SEXTON", SEXTON), ("SCRIPT", script)]), scratch)
    }

    fn spawn(command: &mut Command, scratch: Scratch) -> Self {
        let file = |name| File::create(scratch.folder.path().join(name)).unwrap();
        let process = command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { process, scratch }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.scratch.folder.path().join(file)).unwrap()
    }

    fn type_in(&mut self, text: &str) {
        self.process.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn wait_for_output(&mut self, text: &str) {
        wait_blocking(text, || self.read("stdout").contains(text) || self.process.try_wait().unwrap().is_some());
        assert!(self.read("stdout").contains(text), "{}{}", self.read("stdout"), self.read("stderr"));
    }

    /// Has a command that is a shell run one line, and returns all that the line printed.
    #[track_caller]
    fn ask(&mut self, line: &str) -> String {
        let mark = format!("<{}>", self.read("stdout").len());
        self.type_in(&format!("({line}) </dev/null >answer 2>&1; echo '{mark}'\n"));
        self.wait_for_output(&mark);
        self.read("answer").trim().to_owned()
    }

    #[track_caller]
    fn expect(&mut self, line: &str, part: &str) {
        let answer = self.ask(line);
        assert!(answer.contains(part), "{line}: {answer}");
    }

    #[track_caller]
    fn wait_for_process(&self, name: &str) -> Pid {
        let find = || self.scratch.processes().into_iter().find(|process| process.1 == name);
        wait_blocking(name, || find().is_some());
        Pid::from_raw(find().unwrap().0).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for the end, checks that nothing is left, and returns the exit code.
    #[track_caller]
    fn finish(&mut self) -> Option<i32> {
        wait_blocking("sexton exits", || self.process.try_wait().unwrap().is_some());
        self.scratch.assert_nothing_is_left();
        self.process.wait().unwrap().code()
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn the_command_owns_the_streams_and_the_exit_code() {
    let mut up = Up::with_script("sleep 600 & kubectl get namespace default -o name && head -n 1 && exit 7");
    up.type_in("typed\n");
    assert_eq!(up.finish(), Some(7));
    assert_eq!(up.read("stdout"), "namespace/default\ntyped\n");
    assert_eq!(up.read("stderr"), "");
}

#[test]
fn without_a_command_it_says_how_to_connect_and_waits_for_ctrl_c() {
    let mut up = Up::start(&[]);
    up.wait_for_output("Ctrl-C");
    let exports: String = up.read("stdout").split_inclusive('\n').filter(|line| line.contains("export ")).collect();
    let script = exports + "kubectl --cache-dir=cache get namespace default -o name";
    let output = up.scratch.command("sh").args(["-c", &script]).output().unwrap();
    assert_eq!(output.stdout, b"namespace/default\n", "{output:?}");

    up.signal(Signal::INT);
    assert_eq!(up.finish(), Some(0));
}

#[test]
fn on_a_terminal_the_command_reads_it_and_decides_what_ctrl_c_means() {
    // The pause outlasts the grace that a signal to sexton alone would give.
    let mut up = Up::on_terminal(
        r#"trap 'echo caught' INT; echo ready; read -r word </dev/tty; echo "got $word"
           read -r _; sleep 2; kubectl get namespace default -o name; exit 3"#,
    );
    up.wait_for_output("ready");
    up.type_in("hello\n");
    up.wait_for_output("got hello");
    // Some shells go back to their `read` after a trap.
    up.type_in("\x03\n");
    assert_eq!(up.finish(), Some(3));
    assert_eq!(up.read("stdout").matches("caught").count(), 1);
    assert!(up.read("stdout").contains("namespace/default"));
}

#[test]
fn sigterm_is_passed_on_and_then_enforced() {
    let mut up = Up::with_script("trap 'echo refused' TERM; echo ready; while :; do sleep 600 & wait; done");
    up.wait_for_output("ready");
    up.signal(Signal::TERM);
    assert_eq!(up.finish(), Some(137));
    assert_eq!(up.read("stdout"), "ready\nrefused\n");
}

#[test]
fn sigkill_takes_along_temporary_files_and_even_descendants_that_detached() {
    let mut up = Up::with_script("mktemp -d; (setsid sleep 600 &); exec tail -f /dev/null");
    up.wait_for_process("sleep");
    up.wait_for_process("tail");
    up.signal(Signal::KILL);
    assert_eq!(up.finish(), None);
}

#[test]
fn a_signal_during_the_start_leaves_nothing() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let mut up = Up::start(&["--", "sleep", "600"]);
        up.wait_for_process("kube-apiserver");
        up.signal(signal);
        assert_eq!(up.finish(), code);
    }
}

#[test]
fn a_server_that_dies_ends_the_run_with_an_error() {
    let mut up = Up::with_script("echo ready; sleep 600");
    up.wait_for_output("ready");
    kill_process(up.wait_for_process("etcd"), Signal::KILL).unwrap();
    assert_eq!(up.finish(), Some(1));
    assert!(up.read("stderr").contains("error: etcd ended"), "{}", up.read("stderr"));
}

#[test]
fn a_missing_command_is_named() {
    let mut up = Up::start(&["--", "no-such-program"]);
    assert_eq!(up.finish(), Some(127));
    assert!(up.read("stderr").contains("no-such-program"));
}

#[test]
fn bad_input_is_named_and_the_command_does_not_run() {
    let cases = [("--crd=missing.yaml", "missing.yaml: No such file"), ("--crd=crd.yaml", "there is no etcd in")];
    for (flag, expected_error) in cases {
        let scratch = Scratch::new();
        let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}}";
        fs::write(scratch.folder.path().join("crd.yaml"), crd).unwrap();
        let mut command = scratch.command(SEXTON);
        let mut up = Up::spawn(command.args(["up", flag, "--", "echo", "ran"]).env("KUBEBUILDER_ASSETS", "."), scratch);
        assert_eq!(up.finish(), Some(1));
        assert_eq!(up.read("stdout"), "");
        assert!(up.read("stderr").contains(expected_error), "{}", up.read("stderr"));
    }
}

const GUARD_OF_SECRETS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks:
- name: guard.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: system, name: operator, path: /hook}}
  rules: [{apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]
";

const CLAIM_IN_USE: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: user}
spec:
  nodeName: node
  terminationGracePeriodSeconds: 3600
  containers: [{name: main, image: none}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
";

#[test]
fn the_flags_describe_the_clusters() {
    let scratch = Scratch::new();
    fs::write(scratch.folder.path().join("guard.yaml"), GUARD_OF_SECRETS).unwrap();
    let mut command = scratch.command(SEXTON);
    command.args(["up", "--user=ann=dev,ops", "--user=bob", "--leaf=edge", "--webhook=guard.yaml", "--keep-logs=logs"]);
    command.arg("--webhook=./guard.yaml");
    command.args(["--controllers=*,-serviceaccount", "--feature-gates=APIResponseCompression=false"]);
    command.args(["--api-server-flag", "--runtime-config=batch/v1=false", "--", "sh"]);
    let mut up = Up::spawn(command.env("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "2m30s"), scratch);

    assert_eq!(up.ask("echo $USE_EXISTING_CLUSTER"), "true");
    assert_eq!(up.ask(r#"test "$SEXTON_KUBECONFIG" = "$KUBECONFIG" && stat -c %a "$KUBECONFIG""#), "600");
    users_have_their_groups_and_no_rights(&mut up);
    only_the_main_cluster_calls_the_webhook(&mut up);
    for kubectl in ["kubectl", "kubectl --context=edge"] {
        up.expect(&format!("{kubectl} get --raw /metrics | grep 'APIResponseCompression.* 0$'"), "feature_enabled");
        up.expect(&format!("{kubectl} get --raw /apis/batch/v1"), "NotFound");
        // With its controller, the account is there before the command starts.
        up.expect(&format!("{kubectl} get serviceaccount default"), "NotFound");
    }

    up.type_in("exit\n");
    assert_eq!(up.finish(), Some(0));
    let kept: Vec<_> = up.scratch.folder.path().join("logs").read_dir().unwrap().flatten().collect();
    assert_eq!(kept.len(), 2);
    for log in kept.iter().flat_map(|folder| ["etcd.log", "kube-apiserver.log"].map(|log| folder.path().join(log))) {
        assert!(log.metadata().unwrap().len() > 0, "{log:?}");
    }
}

fn users_have_their_groups_and_no_rights(up: &mut Up) {
    let whoami = "auth whoami -o 'jsonpath={.status.userInfo.username} {.status.userInfo.groups[*]}'";
    assert_eq!(up.ask(&format!("kubectl --context=ann {whoami}")), "ann dev ops system:authenticated");
    assert_eq!(up.ask(&format!("kubectl --context=bob {whoami}")), "bob system:authenticated");
    up.expect("kubectl --context=ann get secrets", "Forbidden");
    up.expect("kubectl create rolebinding bob --clusterrole=edit --user=bob", "created");
    up.expect("until kubectl --context=bob auth can-i list pods; do :; done", "yes");
}

fn only_the_main_cluster_calls_the_webhook(up: &mut Up) {
    let url = up.ask("echo https://127.0.0.1:$SEXTON_WEBHOOK_PORT/hook");
    up.expect("kubectl create secret generic key", &url);
    assert_eq!(up.ask("kubectl --context=edge create secret generic key"), "secret/key created");
    up.expect("kubectl get secret key", "NotFound");

    let trusted = "kubectl get validatingwebhookconfiguration guard -o 'jsonpath={..caBundle}' | base64 -d";
    assert_eq!(up.ask(trusted), up.ask(r#"cat "$SEXTON_WEBHOOK_CERT_DIR/ca.crt""#));
    up.expect(r#"cat "$SEXTON_WEBHOOK_CERT_DIR/tls.crt""#, "BEGIN CERTIFICATE");
    up.expect(r#"head -n 1 "$SEXTON_WEBHOOK_CERT_DIR/tls.key""#, "BEGIN PRIVATE KEY");
}

#[test]
fn a_namespace_with_a_claim_and_a_scheduled_pod_is_deleted() {
    let mut up = Up::start(&["--", "sh"]);
    fs::write(up.scratch.folder.path().join("objects.yaml"), CLAIM_IN_USE).unwrap();
    up.expect("kubectl create namespace doomed && kubectl -n doomed create -f objects.yaml", "pod/user created");
    up.expect("kubectl -n doomed get pvc data -o 'jsonpath={.metadata.finalizers}'", "pvc-protection");
    up.expect("kubectl delete namespace doomed --timeout=100s; kubectl get namespace doomed", "NotFound");
    up.type_in("exit\n");
    assert_eq!(up.finish(), Some(0));
}

#[test]
fn a_command_that_fails_or_leaks_is_told_why() {
    let hold = r#"kubectl create configmap held && kubectl patch configmap held -p '{"metadata":{"finalizers":["a.test/b"]}}'"#;
    let mut failed = Up::with_script(&format!("{hold} && kubectl delete configmap held --wait=false; exit 9"));
    let mut leaked =
        Up::start(&["--fail-on-leak", "--leaf=clean", "--", "sh", "-c", &format!("{hold}; kubectl create ns spare")]);
    assert_eq!([failed.finish(), leaked.finish()], [Some(9), Some(3)]);
    assert!(failed.read("stderr").contains("a.test/b"), "{}", failed.read("stderr"));
    let expected = "\nerror: objects are left in the cluster sexton:\n  namespaces/spare\n  \
                    default: configmaps/held, with the finalizers a.test/b\n";
    assert_eq!(leaked.read("stderr"), expected);
}

#[test]
fn bad_values_are_named_before_a_server_is_looked_for() {
    let cases = [
        ("--user==dev", 1, "--user: the name is empty"),
        ("--user=admin", 1, r#"--user: the name "admin" is taken"#),
        ("--leaf=sexton", 1, r#"--leaf: the name "sexton" is taken"#),
        ("--user=edge --leaf=edge", 1, r#"--leaf: the name "edge" is taken"#),
        ("--controllers=*,-deployment", 1, r#"unknown controller "deployment""#),
        ("--webhook=missing.yaml", 1, "cannot install webhooks from missing.yaml"),
        ("--api-server-flag=--secure-port=1", 1, "--secure-port cannot be set"),
        ("--webhook-port=0", 2, "--webhook-port"),
        ("--feature-gates=Gate", 2, "expected NAME=true or NAME=false"),
        ("--feature-gates=Gate=maybe", 2, "Gate=maybe"),
    ];
    for (flags, code, expected_error) in cases {
        let scratch = Scratch::new();
        let mut command = scratch.command(SEXTON);
        command.arg("up").args(flags.split(' ')).args(["--", "echo", "ran"]).env("KUBEBUILDER_ASSETS", ".");
        let mut up = Up::spawn(&mut command, scratch);
        assert_eq!(up.finish(), Some(code), "{flags}");
        assert_eq!(up.read("stdout"), "");
        assert!(up.read("stderr").contains(expected_error), "{flags}: {}", up.read("stderr"));
    }
}

#[test]
fn envtests_start_timeout_is_honoured() {
    for (value, expected_error) in
        [("1ms", "is not ready after 1ms"), ("soon", "must be a duration such as 90s, not soon")]
    {
        let scratch = Scratch::new();
        let mut command = scratch.command(SEXTON);
        command.args(["up", "--", "echo", "ran"]).env("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", value);
        let mut up = Up::spawn(&mut command, scratch);
        assert_eq!(up.finish(), Some(1));
        assert_eq!(up.read("stdout"), "");
        assert!(up.read("stderr").contains(expected_error), "{}", up.read("stderr"));
    }
}
