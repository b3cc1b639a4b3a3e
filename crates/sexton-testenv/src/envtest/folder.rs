//! The folder that `KUBEBUILDER_ASSETS` names.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::binaries::{self, Binaries, hex};
use crate::{Builder, Error, Result, etcd};

/// Holds a link to each real program, and so also marks the folder as ours.
const REAL: &str = ".sexton-wraps";

/// Makes the folder in `parent`, or in the cache, unless it is there. Its name depends on all that it holds, so it never
/// changes under a running test. `flags` are for `sexton envtest`, and describe `builder`.
pub async fn install(builder: &Builder, sexton: &Path, flags: &[String], parent: Option<&Path>) -> Result<PathBuf> {
    let found = Binaries::locate(&builder.binaries).await?;
    builder.workloads.then(|| binaries::controller_manager_beside(&found.api_server)).transpose()?;
    let mut flags = flags.to_vec();
    if !etcd::answers_progress_requests(&found.etcd).await? {
        flags.push("--old-etcd".into());
    }
    let scripts = [("etcd", &found.etcd), ("kube-apiserver", &found.api_server)]
        .map(|(name, program)| (name, script(sexton, name, program, &flags)));
    let content = [&scripts[0].1, &scripts[1].1, found.kubectl.as_os_str().as_bytes()].concat();
    let parent = parent.map_or_else(|| binaries::cache().map(|cache| cache.join("assets")), |path| Ok(path.into()))?;
    let folder = parent.join(hex(&Sha256::digest(content)[..8]));
    let create = || -> io::Result<()> {
        fs::create_dir_all(&parent)?;
        let staging = tempfile::TempDir::with_prefix_in(".partial-", &parent)?;
        for (name, script) in &scripts {
            fs::write(staging.path().join(name), script)?;
            fs::set_permissions(staging.path().join(name), Permissions::from_mode(0o755))?;
        }
        symlink(&found.kubectl, staging.path().join("kubectl"))?;
        fs::create_dir(staging.path().join(REAL))?;
        for (name, program) in
            [("etcd", &found.etcd), ("kube-apiserver", &found.api_server), ("kubectl", &found.kubectl)]
        {
            symlink(program, staging.path().join(REAL).join(name))?;
        }
        fs::rename(staging.path(), &folder)
    };
    match if folder.is_dir() { Ok(()) } else { create() } {
        // Another run may have been quicker.
        Err(error) if !folder.is_dir() => Err(Error::io("create", folder)(error)),
        _ => Ok(folder),
    }
}

/// The shell knows its parent from its first instant, so a test that dies while the wrapper starts is not missed.
fn script(sexton: &Path, name: &str, program: &Path, flags: &[String]) -> Vec<u8> {
    let words = [
        sexton.as_os_str(),
        "envtest".as_ref(),
        "--wrap".as_ref(),
        name.as_ref(),
        "--program".as_ref(),
        program.as_ref(),
    ];
    let mut script = b"#!/bin/sh\nexec".to_vec();
    for word in words.into_iter().chain(flags.iter().map(OsStr::new)) {
        let pieces = Vec::from_iter(word.as_bytes().split(|byte| *byte == b'\''));
        script.extend([&b" '"[..], &pieces.join(&br"'\''"[..]), b"'"].concat());
    }
    script.extend(b" --parent=\"$PPID\" -- \"$@\"\n");
    script
}

/// The real program, if `path` is in one of our folders.
pub(crate) fn program_behind(path: &Path) -> Option<PathBuf> {
    fs::read_link(path.with_file_name(REAL).join(path.file_name()?)).ok()
}
