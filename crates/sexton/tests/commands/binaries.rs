//! `sexton binaries` and the flags that choose binaries, in a home folder of their own.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::SEXTON;

// Spelled out, because they are stored formats.
const OLD: &str = ".cache/sexton/kubernetes/1.31.4-linux-x86_64";
const NEW: &str = ".cache/sexton/kubernetes/1.34.3-linux-x86_64";
const INDEXED: &str = ".cache/sexton/index-0123456789abcdef/1.32.0-linux-x86_64";
const THEIRS: &str = ".local/share/kubebuilder-envtest/k8s/1.33.0-linux-amd64";

struct Home(TempDir);

impl Home {
    fn with(entries: &[&str]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        for entry in entries.iter().map(|entry| home.path(entry)) {
            fs::create_dir_all(&entry).unwrap();
            for program in ["etcd", "kube-apiserver", "kubectl"] {
                fs::write(entry.join(program), "").unwrap();
            }
        }
        home
    }

    fn path(&self, below: &str) -> PathBuf {
        self.0.path().join(below)
    }

    /// Standard output on success, else standard error, with paths relative to the home folder.
    fn run(&self, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(SEXTON);
        let output = command.args(arguments.split(' ')).env_clear().env("HOME", self.0.path()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(self.path("").to_str().unwrap(), "");
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

#[test]
fn list_shows_each_whole_entry_with_its_source() {
    let listing = Home::with(&[NEW, INDEXED, THEIRS, &format!("{OLD}.partial")]).run("binaries list").unwrap();
    let rows: Vec<Vec<_>> = listing.lines().skip(1).map(|line| line.split_whitespace().collect()).collect();
    let expected = [
        ["1.34.3", "conda-forge", "0", "MB", NEW],
        ["1.32.0", "index-0123456789abcdef", "0", "MB", INDEXED],
        ["1.33.0", "setup-envtest", "0", "MB", THEIRS],
    ];
    assert_eq!(rows, expected);
}

#[test]
fn fetch_prints_the_cached_folder() {
    let home = Home::with(&[OLD, NEW]);
    assert_eq!(home.run("binaries fetch --offline"), Ok(format!("{NEW}\n")));
    assert_eq!(home.run("binaries fetch --offline --kubernetes-version 1.31"), Ok(format!("{OLD}\n")));
}

#[test]
fn prune_keeps_what_it_is_told_to() {
    let home = Home::with(&[OLD, NEW, INDEXED]);
    assert!(home.run("binaries prune --keep 1.3").unwrap_err().contains("`1.3` is not a supported"));
    assert_eq!(home.run("binaries prune --keep 1.31.4 --keep 1.34"), Ok(format!("Removed {INDEXED}\n")));
    assert_eq!(home.run("binaries prune"), Ok(format!("Removed {OLD}\n")));
    assert_eq!([OLD, NEW, INDEXED].map(|entry| home.path(entry).exists()), [false, true, false]);
}

#[test]
fn prune_spares_a_download_and_the_store_of_setup_envtest() {
    let partial = format!("{OLD}.partial");
    let home = Home::with(&[&partial, THEIRS]);
    std::os::unix::fs::symlink(home.path(THEIRS), home.path(NEW)).unwrap();
    let lock = File::create(home.path(&format!("{OLD}.lock"))).unwrap();
    lock.lock().unwrap();
    assert_eq!(home.run("binaries prune --all"), Ok(format!("Removed {NEW}\nKept {OLD}, which is being downloaded\n")));
    assert!(home.path(&partial).join("etcd").exists());

    lock.unlock().unwrap();
    assert_eq!(home.run("binaries prune --all"), Ok(format!("Removed {OLD}\n")));
    assert!(!home.path(&partial).exists());
    assert!(home.path(THEIRS).join("etcd").exists());
}

#[test]
fn up_takes_the_flags() {
    let home = Home::with(&[NEW]);
    let cases = [
        ("--kubernetes-version 1.32", "Kubernetes 1.32 is not cached"),
        ("--kubernetes-version 1.30", "choose 1.31 or later"),
        ("--assets-index releases.yaml", "not an http:// or https:// URL"),
    ];
    for (flags, cause) in cases {
        let message = home.run(&format!("up --offline {flags}")).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
