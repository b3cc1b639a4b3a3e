//! One moto for all tests of this process, on loopback. It ends when the process does.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

const PINNED: &str = "moto[server]==5.2.7";

/// The shell outlives this process by a moment: its input closes, however the process ends.
const GUARDED: &str = r#""$0" -m moto.server -H 127.0.0.1 -p 0 & exec 2>&-; read _; kill $!"#;

fn install() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(PINNED.replace(|each: char| !each.is_alphanumeric(), "-"));
    std::fs::create_dir_all(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let python = folder.join("bin/python");
    if !folder.join("complete").exists() {
        let made = Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder).status();
        assert!(made.is_ok_and(|status| status.success()), "these tests need python3 with its venv module");
        assert!(Command::new(&python).args(["-m", "pip", "install", "-q", PINNED]).status().unwrap().success());
        File::create(folder.join("complete")).unwrap();
    }
    python
}

pub(super) fn address() -> &'static str {
    static RUNNING: OnceLock<(String, Child)> = OnceLock::new();
    let start = || {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARDED]).arg(install()).env_clear().env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        command.env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = log.find_map(|line| Some(line.split_once("Running on http://")?.1.trim().to_owned()));
        std::thread::spawn(move || log.for_each(drop));
        (address.expect("moto did not start"), child)
    };
    &RUNNING.get_or_init(start).0
}
