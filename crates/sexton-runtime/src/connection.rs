//! Where the API server is and who we are to it, found as kubectl finds them.

mod kubectl;
mod text;

use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};

pub use self::text::Trust;
use crate::text::{printable, with_causes};

/// Why a [`Connection`] is unusable. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl ConnectError {
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref()))
    }
}

/// A source of addresses and credentials. Files are read again when the server stops accepting what they said.
#[derive(Clone)]
pub struct Connection {
    source: Source,
    /// A user and their groups.
    impersonation: Option<(String, Vec<String>)>,
}

#[derive(Clone)]
enum Source {
    Fixed(Box<kube::Config>),
    Parsed(Box<Kubeconfig>),
    Files { kubeconfig: Option<PathBuf>, context: Option<String> },
}

impl From<kube::Config> for Connection {
    fn from(config: kube::Config) -> Self {
        Self { source: Source::Fixed(Box::new(config)), impersonation: None }
    }
}

impl Connection {
    /// Uses `kubeconfig`; else the files in `KUBECONFIG`; else `~/.kube/config`; else the pod's service account.
    pub fn infer(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self {
            source: Source::Files { kubeconfig, context: context.filter(|name| !name.is_empty()) },
            impersonation: None,
        }
    }

    /// Uses the current context of a kubeconfig of up to 256 KiB, such as one from a Secret.
    pub fn from_kubeconfig(text: &[u8], trust: Trust) -> Result<Self, ConnectError> {
        Ok(Self { source: Source::Parsed(Box::new(text::parse(text, trust)?)), impersonation: None })
    }

    /// Acts as another user, as kubectl's `--as` and `--as-group` do.
    pub fn impersonating(self, user: String, groups: Vec<String>) -> Self {
        Self { impersonation: Some((user, groups)), ..self }
    }

    pub(crate) async fn load(&mut self) -> Result<kube::Config, ConnectError> {
        // Files can hang, and their reader must hold up no other cluster's task.
        let (mut source, runtime) = (self.source.clone(), tokio::runtime::Handle::current());
        let reading =
            tokio::task::spawn_blocking(move || runtime.block_on(source.load()).map(|config| (source, config)));
        let (source, mut config) = reading.await.map_err(|_| ConnectError::new("reading the kubeconfig failed"))??;
        self.source = source;
        if let Some((user, groups)) = self.impersonation.clone() {
            let identity = &mut config.auth_info;
            (identity.impersonate, identity.impersonate_groups) = (Some(user), Some(groups));
            (identity.impersonate_uid, identity.impersonate_user_extra) = (None, None);
        }
        Ok(config)
    }
}

impl Source {
    /// Reads the configuration, and fixes the context so that a later reading cannot follow `kubectl config
    /// use-context` to another cluster.
    async fn load(&mut self) -> Result<kube::Config, ConnectError> {
        let (kubeconfig, context) = match self {
            Source::Fixed(config) => return Ok((**config).clone()),
            Source::Parsed(file) => {
                let unusable = |cause| ConnectError::new(format!("cannot use the kubeconfig: {cause}"));
                return resolve((**file).clone(), &mut None).await.map_err(unusable);
            }
            Source::Files { kubeconfig, context } => (kubeconfig, context),
        };
        let paths = match kubeconfig {
            Some(path) => vec![path.clone()],
            None => default_paths()?,
        };
        if paths.is_empty() {
            return in_cluster(context.as_deref());
        }
        let files = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let unusable = |cause: String| ConnectError::new(format!("cannot use the kubeconfig {files}: {cause}"));
        let mut merged = Kubeconfig::default();
        for path in &paths {
            merged = merged.merge(read(path)?).map_err(|error| unusable(with_causes(&error)))?;
        }
        resolve(merged, context).await.map_err(unusable)
    }
}

async fn resolve(file: Kubeconfig, context: &mut Option<String>) -> Result<kube::Config, String> {
    let chosen = context.clone().or(file.current_context.clone());
    let chosen = chosen.ok_or("it has no current context; set one, or name one with --context")?;
    if !file.contexts.iter().any(|each| each.name == chosen) {
        let known: Vec<&str> = file.contexts.iter().map(|each| each.name.as_str()).collect();
        return Err(format!("it has no context \"{chosen}\", only [{}]", known.join(", ")));
    }
    let proxy = kubectl::own_proxy(&file, &chosen);
    let options = KubeConfigOptions { context: Some(context.insert(chosen).clone()), ..KubeConfigOptions::default() };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| with_causes(&error))?;
    kubectl::choose_proxy(&mut config, proxy).map_err(|error| format!("the proxy is no URL: {error}"))?;
    kubectl::withhold_credentials_if_plain(&mut config);
    Ok(config)
}

fn default_paths() -> Result<Vec<PathBuf>, ConnectError> {
    let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        return Ok(std::env::home_dir()
            .map(|home| home.join(".kube/config"))
            .filter(|path| path.exists())
            .into_iter()
            .collect());
    };
    // kubectl skips the files that are missing. If all are, another cluster must not be used in their place.
    let paths: Vec<PathBuf> = std::env::split_paths(&list).filter(|path| path.exists()).collect();
    if paths.is_empty() {
        return Err(ConnectError::new(format!("KUBECONFIG names no file that exists: {}", list.display())));
    }
    Ok(paths)
}

fn in_cluster(context: Option<&str>) -> Result<kube::Config, ConnectError> {
    if let Some(context) = context {
        return Err(ConnectError::new(format!("there is no kubeconfig in which to find the context \"{context}\"")));
    }
    kube::Config::incluster().map_err(|error| {
        ConnectError::new(format!(
            "no cluster to connect to: pass --kubeconfig or set KUBECONFIG (this is not a pod either: {error})"
        ))
    })
}

fn read(path: &Path) -> Result<Kubeconfig, ConnectError> {
    let unreadable =
        |cause: String| ConnectError::new(format!("cannot read the kubeconfig {}: {cause}", path.display()));
    let mut file = Kubeconfig::read_from(path).map_err(|error| match error {
        kube::config::KubeconfigError::ReadConfig(cause, _) => unreadable(cause.to_string()),
        other => unreadable(syntax_error(&with_causes(&other))),
    })?;
    kubectl::normalise(&mut file).map_err(|error| unreadable(syntax_error(&error.to_string())))?;
    Ok(file)
}

/// A parser's message quotes the file, which holds credentials, so only the position is kept.
fn syntax_error(message: &str) -> String {
    let number_after = |word: &str| {
        let rest = message.split_once(word)?.1;
        rest[..rest.find(|character: char| !character.is_ascii_digit()).unwrap_or(rest.len())].parse::<u32>().ok()
    };
    match (number_after("line "), number_after("column ")) {
        (Some(line), Some(column)) => format!("it is not a valid kubeconfig at line {line}, column {column}"),
        _ => "it is not a valid kubeconfig".into(),
    }
}
