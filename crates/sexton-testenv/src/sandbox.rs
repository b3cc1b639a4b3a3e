//! A private folder and a process group that both end with their owner, even if it is killed.
//!
//! Two watchdog shells clean up if this process dies. The killer leads the process group and waits on a pipe that only
//! this process holds; at end of file it kills the group. The cleaner waits for the killer to exit, then removes the
//! folder. `PR_SET_PDEATHSIG` does not work here: it fires when the spawning thread ends, and test threads end early.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, Result};

const SHELL: &str = "/bin/sh";
const KILLER_SCRIPT: &str = "kill -s KILL 0";
/// Go leaves its module cache read-only.
const REMOVE: &str = r#"remove() { rm -rf -- "$@" || { chmod -R -- u+rwx "$@"; rm -rf -- "$@"; }; }"#;
/// A dying server or command may finish one more write, hence the further tries.
const CLEANER_SCRIPT: &str = r#"remove "$@"; sleep 0.3; remove "$@" || { sleep 1; remove "$@"; }"#;

/// Fields drop in order, so the watchdogs keep running until the folder is gone.
#[derive(Debug)]
pub(crate) struct Sandbox {
    folder: Folder,
    _cleaner: ProcessGroup,
    killer: ProcessGroup,
    kept_logs: Option<PathBuf>,
}

impl Sandbox {
    pub(crate) fn create() -> Result<Self> {
        Self::guarding(&[])
    }

    /// If this process dies, these folders are removed too. A drop leaves them.
    pub(crate) fn guarding(others: &[PathBuf]) -> Result<Self> {
        let parent = Some(std::env::temp_dir()).filter(|path| path != Path::new("")).unwrap_or_else(|| "/tmp".into());
        let folder = tempfile::Builder::new()
            .prefix("sexton-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .map_err(Error::io("create a temporary folder in", &parent))?;
        let folder = Folder(folder.keep());
        let mut killer = ProcessGroup::start(watchdog(KILLER_SCRIPT).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let killer_output = killer.0.stdout.take().expect("the killer's output is piped");
        let cleaner = ProcessGroup::start(watchdog(CLEANER_SCRIPT).arg(&folder.0).args(others).stdin(killer_output))?;
        Ok(Self { folder, _cleaner: cleaner, killer, kept_logs: None })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.folder.0
    }

    /// The servers write there directly, so that their logs outlast even a SIGKILL.
    pub(crate) fn keep_logs_in(&mut self, folder: &Path) -> Result<()> {
        let logs = folder.join(self.path().file_name().unwrap_or_default());
        self.kept_logs = Some(
            fs::create_dir_all(&logs).and_then(|()| std::path::absolute(&logs)).map_err(Error::io("create", &logs))?,
        );
        Ok(())
    }

    pub(crate) fn logs(&self) -> &Path {
        self.kept_logs.as_deref().unwrap_or(self.path())
    }

    /// A command that runs in the folder and dies with the sandbox.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).process_group(self.killer.id().as_raw_pid());
        command
    }

    /// Writes a file that only its owner can read.
    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.path().join(name);
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(content.as_bytes())).map_err(Error::io("write", &path))?;
        Ok(path)
    }

    pub(crate) fn subfolder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::create_dir(&path).map_err(Error::io("create", &path))?;
        Ok(path)
    }

    /// Links a program into a folder that can go on `PATH` without bringing the program's neighbours along.
    pub(crate) fn link_program(&self, name: &str, program: &Path) -> Result<PathBuf> {
        let folder = self.path().join("bin");
        let link = folder.join(name);
        let linked = fs::create_dir_all(folder).and_then(|()| std::os::unix::fs::symlink(program, &link));
        linked.map_err(Error::io("create", &link))?;
        Ok(link)
    }

    /// Removes the folder ahead of the drop, which cannot report a failure.
    pub(crate) fn remove(&self) -> Result<()> {
        remove_folder(self.path()).map_err(Error::io("remove", self.path()))
    }
}

/// Removed on drop.
#[derive(Debug)]
struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = remove_folder(&self.0);
    }
}

pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    let remove = || match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    };
    remove().or_else(|_| watchdog(r#"remove "$1""#).arg(folder).stdin(Stdio::null()).status().and_then(|_| remove()))
}

/// A shell that ignores signals, and runs `script` when its input ends. It inherits none of this process's streams, so
/// it keeps no reader of them waiting.
fn watchdog(script: &str) -> Command {
    let mut command = Command::new(SHELL);
    command.arg("-c").arg(format!("trap '' HUP INT QUIT TERM; {REMOVE}; read -r _; {script}")).arg("sandbox");
    command.current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// A process group, by its leader. A drop kills every member.
#[derive(Debug)]
struct ProcessGroup(Child);

impl ProcessGroup {
    fn start(leader: &mut Command) -> Result<Self> {
        leader.process_group(0).spawn().map(Self).map_err(Error::io("run", SHELL))
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // The leader is not reaped yet, so the id cannot have passed to another group.
        let _ = kill_process_group(self.id(), Signal::KILL);
        let _ = self.0.wait();
    }
}
