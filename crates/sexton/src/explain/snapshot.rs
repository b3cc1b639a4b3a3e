//! `sexton snapshot`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use sexton_runtime::{Tasks, printable};

use super::args::ClusterArgs;
use super::output::note;
use super::progress::with_progress;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The file to write, or - for standard output
    #[arg(value_name = "FILE.tar.gz")]
    file: PathBuf,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) async fn run(Args { file, cluster }: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let (name, namespace) = (file.to_string_lossy(), cluster.namespace());
    ensure!(name != "-" || !io::stdout().is_terminal(), "a snapshot is not text; name a file, or redirect the output");
    // A slip such as `sexton snapshot ~/.kube/config` must not replace that file.
    ensure!(
        name == "-" || name.ends_with(".tar.gz") || name.ends_with(".tgz"),
        "the name {name} must end in .tar.gz or .tgz"
    );
    let (explainer, mut bytes) = (cluster.connect(tasks).await?, Vec::new());
    let report = with_progress(&explainer, explainer.snapshot(namespace.as_deref(), &mut bytes)).await?;
    save(&bytes, file).with_context(|| format!("cannot write {name}"))?;
    report
        .unreadable
        .iter()
        .for_each(|each| note(&format!("could not read {}\n", printable(&format!("{}: {}", each.what, each.reason)))));
    note(&format!("Saved {} objects.\n", report.objects));
    Ok(ExitCode::SUCCESS)
}

/// An earlier snapshot stays whole until this one is. On Unix, only its owner can read the file.
fn save(bytes: &[u8], file: &Path) -> io::Result<()> {
    if file == "-" {
        return io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    }
    let mut temporary = tempfile::NamedTempFile::new_in(file.with_file_name("."))?;
    temporary.write_all(bytes)?;
    Ok(temporary.persist(file).map(drop)?)
}
