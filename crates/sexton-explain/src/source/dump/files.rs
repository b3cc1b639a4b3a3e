//! Finds the files of a dump in folders and archives. An archive is read as a stream, and nothing is written to disk.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use flate2::read::MultiGzDecoder;
use sexton_core::Time;

use super::contents::{Contents, Origin};
use super::error::{DumpError, MAX_FILE_BYTES, Problem};
use super::snapshot::MANIFEST;

const DOCUMENTS: [&str; 4] = [".json", ".jsonl", ".yaml", ".yml"];
const ARCHIVES: [&str; 2] = [".tar", ".tgz"];

/// must-gather's record of when it ran.
const TIMESTAMP_FILE: &str = "timestamp";

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_OFFSET: usize = 257;

/// `-` stands for standard input. A file that is named here is read whatever it is called.
pub(super) fn read(path: &Path, contents: &mut Contents) -> Result<(), DumpError> {
    if path == "-" {
        let origin = Origin { name: "standard input", path: "", modified: None };
        return read_stream(&mut io::stdin().lock(), origin, true, contents);
    }
    if path.is_dir() { read_folder(path, path, contents) } else { read_file(path, "", contents) }
}

fn read_folder(root: &Path, folder: &Path, contents: &mut Contents) -> Result<(), DumpError> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| Problem::Io(error).in_file(&folder.to_string_lossy()))?;
    entries.sort_by_cached_key(|entry| (entry.file_name() != MANIFEST, entry.file_name()));
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        // With the folder's own name, which may be part of a layout.
        let inner = path.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(&path).to_string_lossy();
        // Layouts are recognised by paths with slashes, as archives have them.
        let inner = inner.replace(std::path::MAIN_SEPARATOR, "/");
        // A link to a folder can make a loop, and a pipe would never end.
        if entry.file_type().is_ok_and(|r#type| r#type.is_dir()) {
            read_folder(root, &path, contents)?;
        } else if path.is_file() && (is_wanted(&inner) || has_extension(&inner, &ARCHIVES)) {
            read_file(&path, &inner, contents)?;
        }
    }
    Ok(())
}

fn read_file(file: &Path, path: &str, contents: &mut Contents) -> Result<(), DumpError> {
    let name = &*file.to_string_lossy();
    let opened = File::open(file).and_then(|file| Ok((file.metadata()?, file)));
    let (metadata, mut file) = opened.map_err(|error| Problem::Io(error).in_file(name))?;
    if metadata.len() > MAX_FILE_BYTES {
        return Err(Problem::FileTooLarge.in_file(name));
    }
    let modified = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok()).map(Time::from_epoch);
    read_stream(&mut file, Origin { name, path, modified }, true, contents)
}

fn read_stream(
    input: &mut dyn Read,
    origin: Origin,
    may_be_archive: bool,
    contents: &mut Contents,
) -> Result<(), DumpError> {
    let failed = |error: io::Error| Problem::Io(error).in_file(origin.name);
    let (is_compressed, input) = has_magic(input, 0, GZIP_MAGIC).map_err(failed)?;
    let input: Box<dyn Read> = if is_compressed { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    let mut input = input.take(MAX_FILE_BYTES);
    let outcome = match has_magic(&mut input, TAR_MAGIC_OFFSET, TAR_MAGIC).map_err(failed)? {
        (true, archive) if may_be_archive => read_archive(archive, origin, contents),
        (_, text) if origin.file_name() == TIMESTAMP_FILE => contents.read_timestamp(text).map_err(failed),
        (_, text) if origin.file_name() == MANIFEST => {
            contents.read_manifest(text).map_err(|problem| problem.in_file(origin.name))
        }
        (_, text) => contents.read_objects(text, origin),
    };
    if input.limit() == 0 { Err(Problem::FileTooLarge.in_file(origin.name)) } else { outcome }
}

fn read_archive(input: impl Read, origin: Origin, contents: &mut Contents) -> Result<(), DumpError> {
    // The archive library's errors quote the header, which can be any text.
    let failed = |_: io::Error| Problem::DamagedArchive.in_file(origin.name);
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries().map_err(failed)? {
        let mut entry = entry.map_err(failed)?;
        let path = &*String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = &format!("{path} in {}", origin.name);
        if entry.size() > MAX_FILE_BYTES {
            return Err(Problem::FileTooLarge.in_file(name));
        }
        let is_hidden = path.split('/').any(|part| part.starts_with('.') && !matches!(part, "." | ".."));
        if entry.header().entry_type().is_file() && is_wanted(path) && !is_hidden {
            let modified = entry.header().mtime().ok().map(|seconds| Time::from_epoch(Duration::from_secs(seconds)));
            let mut entry = (&mut entry).take(u64::MAX);
            read_stream(&mut entry, Origin { name, path, modified }, false, contents)?;
            io::copy(&mut entry, &mut io::sink()).map_err(failed)?;
            if u64::MAX - entry.limit() != entry.get_ref().size() {
                return Err(Problem::DamagedArchive.in_file(origin.name));
            }
        }
    }
    // Gzip's checksum comes after the archive's end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(failed)
}

/// Also returns the whole input again.
fn has_magic<R: Read>(mut input: R, offset: usize, magic: &[u8]) -> io::Result<(bool, impl Read + use<R>)> {
    let mut head = Vec::new();
    (&mut input).take((offset + magic.len()) as u64).read_to_end(&mut head)?;
    Ok((head.get(offset..) == Some(magic), Cursor::new(head).chain(input)))
}

fn is_wanted(path: &str) -> bool {
    has_extension(path, &DOCUMENTS) || path.rsplit('/').next() == Some(TIMESTAMP_FILE)
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    let path = path.to_lowercase();
    extensions.iter().any(|extension| path.trim_end_matches(".gz").ends_with(extension))
}
