//! Says which cluster `sexton run` is about to work on, and asks first where that may be a surprise.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::Path;

use clap::ArgAction;
use sexton_controllers::{Error, Sources};
use sexton_runtime::{Connection, printable};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Start without the question that `kubectl sexton run` asks on a terminal
    #[arg(short, long, value_name = "BOOL", value_parser = sexton_flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    yes: bool,
}

impl Args {
    /// Writes the log's first line. It fails if the user is asked and does not agree.
    pub(crate) async fn start(
        &self,
        connection: &mut Connection,
        fleet: Option<Sources>,
        dry_run: bool,
    ) -> anyhow::Result<()> {
        let target = Target::find(connection, fleet).await?;
        let Target { server, context, clusters_from_dir, clusters_from_secrets, secrets_namespace } = &target;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(
            version,
            dry_run,
            server,
            context,
            clusters_from_dir,
            clusters_from_secrets,
            secrets_namespace,
            "starting"
        );
        // The plugin's other commands only read, and its current context is whichever was used last.
        if is_kubectl_plugin() && std::io::stdin().is_terminal() && !dry_run && !self.yes {
            let question = format!(
                "This starts controllers that delete objects in {}.\n--dry-run only logs what they would do. Start? [y/N] ",
                target.in_words()
            );
            anyhow::ensure!(tokio::task::spawn_blocking(move || ask(&question)).await?, "nothing was started");
        }
        Ok(())
    }
}

/// Safe to print.
#[derive(Default)]
struct Target {
    /// The one cluster, or the one that holds a fleet's Secrets.
    server: Option<String>,
    context: Option<String>,
    clusters_from_dir: Option<String>,
    clusters_from_secrets: Option<String>,
    secrets_namespace: Option<String>,
}

impl Target {
    async fn find(connection: &mut Connection, fleet: Option<Sources>) -> Result<Self, Error> {
        let Some(sources) = fleet else {
            let (server, context) = connection.target().await?;
            return Ok(Self { server: Some(server), context, ..Self::default() });
        };
        // A folder needs no kubeconfig beside its own.
        let home = if sources.secrets.is_some() { Some(connection.target().await.map_err(Error::Home)?) } else { None };
        let (server, context) = home.unzip();
        Ok(Self {
            server,
            context: context.flatten(),
            clusters_from_dir: sources.directory.map(|path| printable(&path.to_string_lossy())),
            clusters_from_secrets: sources.secrets.as_deref().map(printable),
            secrets_namespace: sources.secrets_namespace.as_deref().map(printable),
        })
    }

    fn in_words(&self) -> String {
        let context = self.context.as_ref().map(|name| format!(" (context \"{name}\")")).unwrap_or_default();
        let namespace = self.secrets_namespace.as_ref().map(|name| format!("the namespace {name} of "));
        let secrets = self.clusters_from_secrets.as_ref().map(|labels| {
            format!("the cluster of each Secret with the labels {labels} in {}", namespace.unwrap_or_default())
        });
        let own = self.server.as_ref().map(|url| format!("{}{url}{context}", secrets.unwrap_or_default()));
        let folder = self.clusters_from_dir.as_ref().map(|path| format!("the cluster of each kubeconfig in {path}"));
        folder.into_iter().chain(own).collect::<Vec<_>>().join(" and ")
    }
}

/// krew links the binary as `kubectl-sexton`, and kubectl runs it by that name.
fn is_kubectl_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"kubectl-"))
}

fn ask(question: &str) -> bool {
    let (input, mut log) = (std::io::stdin(), std::io::stderr());
    // With the log sent to a file, the question must still reach the user.
    let on_terminal = || terminal()?.write_all(question.as_bytes());
    if log.is_terminal() || on_terminal().is_err() {
        _ = log.write_all(question.as_bytes());
    }
    let mut answer = String::new();
    input.read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// The terminal of standard input, for writing.
#[cfg(unix)]
fn terminal() -> std::io::Result<File> {
    use std::os::fd::AsFd;
    std::io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// A console's input handle cannot be written to.
#[cfg(windows)]
fn terminal() -> std::io::Result<File> {
    File::options().write(true).open("CONOUT$")
}
