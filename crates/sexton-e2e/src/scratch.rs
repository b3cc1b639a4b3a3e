//! A temporary folder for a child process, which shows what that process leaves behind. It needs Linux's `/proc`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::wait_blocking;

pub struct Scratch {
    pub folder: tempfile::TempDir,
    tmpdir: PathBuf,
}

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it creates a folder")]
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Too long for a socket's path, and awkward for a shell.
        let tmpdir = folder.path().join(format!("it's {}", "long ".repeat(25)));
        fs::create_dir(&tmpdir).unwrap();
        Self { folder, tmpdir }
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("TMPDIR", &self.tmpdir).env("KUBECONFIG", "/dev/null");
        if let Some(assets) = std::env::var_os("KUBEBUILDER_ASSETS").and_then(|path| std::path::absolute(path).ok()) {
            command.env("KUBEBUILDER_ASSETS", assets);
        }
        command
    }

    /// The ids and names of the live processes that descend from a [`command`](Self::command), by their environment.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("TMPDIR={}", self.tmpdir.display());
        let describe = |entry: fs::DirEntry| {
            let environment = fs::read(entry.path().join("environ")).ok()?;
            environment.split(|&byte| byte == 0).find(|variable| variable.starts_with(mark.as_bytes()))?;
            let name = fs::read_to_string(entry.path().join("comm")).ok()?;
            Some((entry.file_name().to_str()?.parse().ok()?, name.trim().to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
    }

    pub fn assert_nothing_is_left(&self) {
        wait_blocking("every process has ended", || self.processes().is_empty());
        wait_blocking("every file is removed", || self.tmpdir.read_dir().unwrap().next().is_none());
    }
}
