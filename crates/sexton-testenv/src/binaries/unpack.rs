//! Taking programs out of conda packages.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Writes each `bin/<program>` of a package into `folder`. No path from the archive is ever written to.
pub(super) fn unpack(file_name: &str, package: File, programs: &[&str], folder: &Path) -> io::Result<()> {
    let package = BufReader::new(package);
    match file_name.strip_suffix(".conda") {
        Some(stem) => {
            let mut zip = zip::ZipArchive::new(package)?;
            let payload = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
            extract(zstd::Decoder::new(payload)?, programs, folder)
        }
        None => extract(bzip2::bufread::MultiBzDecoder::new(package), programs, folder),
    }
}

fn extract(tar: impl Read, programs: &[&str], folder: &Path) -> io::Result<()> {
    let mut missing = programs.to_vec();
    let mut archive = tar::Archive::new(tar);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let wanted = missing.iter().position(|program| path == Path::new("bin").join(program));
        if let Some(index) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            let target = folder.join(missing.swap_remove(index));
            let mut program = OpenOptions::new().write(true).create_new(true).mode(0o755).open(target)?;
            io::copy(&mut entry, &mut program)?;
            // Else a crash could keep the folder's rename and lose the content.
            program.sync_all()?;
        }
        if missing.is_empty() {
            return Ok(());
        }
    }
    Err(io::Error::other(format!("the package has no {}", missing.join(" and no "))))
}
