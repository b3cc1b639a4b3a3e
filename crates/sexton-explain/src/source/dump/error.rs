//! Why a dump cannot be used, and the limits on what is read.

use std::io;

pub(super) const MAX_DEPTH: usize = 127;
/// The API server stores no object above 1.5 MiB, but indentation can multiply that.
pub(super) const MAX_OBJECT_BYTES: u64 = 32 << 20;
/// Of one file or archive, after decompression.
pub(super) const MAX_FILE_BYTES: u64 = 4 << 30;
pub(super) const MAX_OBJECTS: usize = 5_000_000;

/// Why a dump or a file of manifests cannot be used. It names the file, and quotes nothing of its objects' data.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {file}: {problem}")]
pub struct DumpError {
    pub(super) file: String,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not valid {format} at line {line}: {reason}")]
    Syntax { format: &'static str, line: u64, reason: String },
    #[error("it nests more than {MAX_DEPTH} levels deep at line {0}, which is the limit")]
    TooDeep(u64),
    #[error("the object at line {0} is larger than the limit of {limit} MiB", limit = MAX_OBJECT_BYTES >> 20)]
    ObjectTooLarge(u64),
    #[error("the aliases in the document at line {0} expand to too much text")]
    AliasesTooLarge(u64),
    #[error("it is larger than the limit of {} GiB", MAX_FILE_BYTES >> 30)]
    FileTooLarge,
    #[error("the dump has more objects than the limit of {MAX_OBJECTS}")]
    TooManyObjects,
    #[error("line {0} holds NUL bytes, so it is neither UTF-8 text nor a tar or gzip archive")]
    NotText(u64),
    #[error("the archive is damaged or was cut off")]
    DamagedArchive,
    #[error("it ends within a container's log, so it was cut off")]
    EndsInLog,
    #[error("the document at line {0} is no Kubernetes object with a name, as kubectl get -o yaml prints one")]
    NoObject(u64),
    #[error("the document at line {0} lacks its apiVersion or its kind, so it was probably cut off")]
    NoKind(u64),
    #[error("the {kind} \"{name}\" has {fault}")]
    InvalidObject { kind: String, name: String, fault: &'static str },
    #[error("it holds no Kubernetes objects")]
    Empty,
    #[error("its objects have no uid, so they are manifests and not a dump of a cluster")]
    OnlyManifests,
    #[error("it is from another cluster than an earlier file: their kube-system namespaces have different uids")]
    SeveralClusters,
    #[error("it is a second snapshot; give one at a time")]
    SeveralSnapshots,
    #[error("it is a snapshot in format {0}, which only a later version of Sexton reads")]
    NewerFormat(u64),
    #[error("the snapshot's manifest is damaged")]
    InvalidManifest,
    #[error("the snapshot should have {expected} {kind}, but has {found}")]
    MissingObjects { kind: String, expected: usize, found: usize },
}

impl Problem {
    pub(super) fn in_file(self, file: &str) -> DumpError {
        DumpError { file: file.into(), problem: self }
    }
}
