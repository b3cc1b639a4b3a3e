//! One moto for all tests of this process, on loopback. It ends when the process does.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

const PINNED: &str = "moto[server]==5.2.7";

/// The shell outlives this process by a moment: its input closes, however the process ends.
const GUARDED: &str = r#""$0" -m moto.server -H 127.0.0.1 -p 0 & exec 2>&-; read _; kill $!"#;

pub(super) fn address() -> &'static str {
    static RUNNING: OnceLock<(String, Child)> = OnceLock::new();
    let start = || {
        let python = sexton_cloud_e2e::python_with(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("moto"), &[PINNED]);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARDED]).arg(python).env_clear().env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        command.env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = log.find_map(|line| Some(line.split_once("Running on http://")?.1.trim().to_owned()));
        std::thread::spawn(move || log.for_each(drop));
        (address.expect("moto did not start"), child)
    };
    &RUNNING.get_or_init(start).0
}
