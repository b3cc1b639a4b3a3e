//! Extracts programs from conda packages and envtest's archives.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};

use super::CONTROLLER_MANAGER;

/// Keeps a small archive from filling the disk. kube-apiserver has about 100 MB.
const MAX_PROGRAM_BYTES: u64 = 1 << 30;

/// Writes a package's programs into `folder`. No path from the archive is ever written to.
pub(super) fn unpack(file_name: &str, package: File, programs: &[&str], folder: &Path) -> io::Result<()> {
    let package = BufReader::new(package);
    if file_name.ends_with(".tar.gz") {
        return extract_by_name(flate2::bufread::MultiGzDecoder::new(package), programs, folder);
    }
    match file_name.strip_suffix(".conda") {
        Some(stem) => {
            let mut zip = zip::ZipArchive::new(package)?;
            let payload = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
            extract(zstd::Decoder::new(payload)?, programs, folder)
        }
        None => extract(bzip2::bufread::MultiBzDecoder::new(package), programs, folder),
    }
}

/// Takes each `bin/<program>`.
fn extract(tar: impl Read, programs: &[&str], folder: &Path) -> io::Result<()> {
    let mut missing = programs.to_vec();
    let mut archive = tar::Archive::new(tar);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let wanted = missing.iter().position(|program| path == Path::new("bin").join(program));
        if let Some(index) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            write_program(&mut entry, missing.swap_remove(index), folder)?;
        }
        if missing.is_empty() {
            return Ok(());
        }
    }
    Err(missing_programs(&missing))
}

/// Takes the programs from any folder, as envtest does, and kube-controller-manager if it is there.
fn extract_by_name(tar: impl Read, programs: &[&str], folder: &Path) -> io::Result<()> {
    let escapes = |path: &Path| path.components().any(|part| !matches!(part, Component::Normal(_) | Component::CurDir));
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        // Such a path is never written to, but it shows that the archive cannot be trusted.
        if escapes(&path) || entry.link_name()?.is_some_and(|target| escapes(&target)) {
            return Err(io::Error::other(format!("{} leads out of the archive's folder", path.display())));
        }
        let wanted = programs.iter().chain(&[CONTROLLER_MANAGER]).find(|program| path.ends_with(program));
        if let Some(program) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            write_program(&mut entry, program, folder)?;
        }
    }
    let missing: Vec<_> = programs.iter().copied().filter(|program| !folder.join(program).is_file()).collect();
    if missing.is_empty() { Ok(()) } else { Err(missing_programs(&missing)) }
}

fn write_program(entry: &mut tar::Entry<impl Read>, name: &str, folder: &Path) -> io::Result<()> {
    let target = folder.join(name);
    if target.exists() {
        return Err(io::Error::other(format!("the package has {name} twice")));
    }
    if entry.size() > MAX_PROGRAM_BYTES {
        return Err(io::Error::other(format!("its {name} has more than {MAX_PROGRAM_BYTES} bytes")));
    }
    let mut program = OpenOptions::new().write(true).create_new(true).mode(0o755).open(target)?;
    if io::copy(entry, &mut program)? != entry.size() {
        return Err(io::Error::other(format!("the package ends in the middle of {name}")));
    }
    // Otherwise a crash could keep the folder's rename and lose the content.
    program.sync_all()
}

fn missing_programs(programs: &[&str]) -> io::Error {
    io::Error::other(format!("the package has no {}", programs.join(" and no ")))
}
