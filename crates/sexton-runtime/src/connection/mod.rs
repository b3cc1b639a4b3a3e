//! Finding the API server and the credentials for it, by kubectl's rules.

pub(crate) mod error;
mod kubeconfig;
pub(crate) mod pem;
mod proxy;
mod resolve;
pub(crate) mod trust;
pub(crate) mod url;

use std::collections::BTreeMap;
use std::path::PathBuf;

use self::error::ConnectError;
use self::kubeconfig::Kubeconfig;
use self::resolve::resolve;
use self::trust::Trust;
use crate::text::printable;

/// A source of addresses and credentials. Files are read again when the server stops accepting what they said.
#[derive(Clone)]
pub struct Connection {
    source: Source,
    impersonation: Option<Impersonation>,
    /// What [`Self::target`] read, for the next load. A pipe can be read only once, and a file may change.
    preloaded: Option<Box<kube::Config>>,
}

#[derive(Clone)]
struct Impersonation {
    user: String,
    groups: Vec<String>,
}

#[derive(Clone)]
enum Source {
    Fixed(Box<kube::Config>),
    Parsed(Box<Kubeconfig>),
    Files { kubeconfig: Option<PathBuf>, context: Option<String> },
}

impl From<kube::Config> for Connection {
    fn from(config: kube::Config) -> Self {
        Self::new(Source::Fixed(Box::new(config)))
    }
}

impl Connection {
    fn new(source: Source) -> Self {
        Self { source, impersonation: None, preloaded: None }
    }

    /// Uses `kubeconfig`; else the files in `KUBECONFIG`; else `~/.kube/config`; else the pod's service account.
    pub fn infer(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self::new(Source::Files { kubeconfig, context: context.filter(|name| !name.is_empty()) })
    }

    /// Uses the current context of a kubeconfig of up to 256 KiB, such as one from a Secret.
    pub fn from_kubeconfig(text: &[u8], trust: Trust) -> Result<Self, ConnectError> {
        Ok(Self::new(Source::Parsed(Box::new(trust::parse(text, trust)?))))
    }

    /// Acts as another user, as kubectl's `--as` and `--as-group` do.
    pub fn impersonating(self, user: String, groups: Vec<String>) -> Self {
        Self { impersonation: Some(Impersonation { user, groups }), ..self }
    }

    /// The server's URL without any login, and the kubeconfig's context if there is one, both safe to print. A client
    /// that is made from this connection goes to that server, even if the kubeconfig has changed in between.
    ///
    /// It runs no exec plugin and sends no request.
    pub async fn target(&mut self) -> Result<(String, Option<String>), ConnectError> {
        let config = self.read().await?;
        let server = url::without_user_info(&self.preloaded.insert(Box::new(config)).cluster_url);
        let context = match &self.source {
            Source::Fixed(_) => None,
            Source::Parsed(file) => file.current_context.get(),
            Source::Files { context, .. } => context.as_deref(),
        };
        Ok((printable(&server), context.map(printable)))
    }

    /// A connection for each context of `kubeconfig`, or of the files that [`infer`](Self::infer) would use, by name.
    pub fn for_each_context(kubeconfig: Option<PathBuf>) -> Result<BTreeMap<String, Self>, ConnectError> {
        let merged = read_merged(&paths_of(kubeconfig.as_ref())?)?;
        let connection = |name: &str| {
            let file = Kubeconfig { current_context: Some(name.to_owned()).into(), ..merged.clone() };
            (name.to_owned(), Self::new(Source::Parsed(Box::new(file))))
        };
        Ok(merged.contexts.0.iter().filter_map(|context| context.name.get()).map(connection).collect())
    }

    async fn read(&mut self) -> Result<kube::Config, ConnectError> {
        if let Some(config) = self.preloaded.take() {
            return Ok(*config);
        }
        // Reading a file can hang, and that must not block the tasks of other clusters.
        let mut source = self.source.clone();
        let reading = tokio::task::spawn_blocking(move || source.load().map(|config| (source, config)));
        let (source, config) = reading.await.map_err(|_| ConnectError::new("reading the kubeconfig failed"))??;
        self.source = source;
        Ok(config)
    }

    pub(crate) async fn load(&mut self) -> Result<kube::Config, ConnectError> {
        let mut config = self.read().await?;
        if let Some(Impersonation { user, groups }) = self.impersonation.clone() {
            let auth = &mut config.auth_info;
            (auth.impersonate, auth.impersonate_groups) = (Some(user), Some(groups));
            (auth.impersonate_uid, auth.impersonate_user_extra) = (None, None);
        }
        Ok(config)
    }
}

impl Source {
    /// Reads the configuration, and fixes the context so that a later reading cannot follow `kubectl config
    /// use-context` to another cluster.
    fn load(&mut self) -> Result<kube::Config, ConnectError> {
        let (kubeconfig, context) = match self {
            Source::Fixed(config) => return Ok((**config).clone()),
            Source::Parsed(file) => return resolve(file, &mut None).map_err(ConnectError::of_kubeconfig),
            Source::Files { kubeconfig, context } => (kubeconfig, context),
        };
        let paths = paths_of(kubeconfig.as_ref())?;
        if paths.is_empty() {
            return in_cluster(context.as_deref());
        }
        let files = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let unusable = |cause: String| ConnectError::new(format!("cannot use the kubeconfig {files}: {cause}"));
        resolve(&read_merged(&paths)?, context).map_err(unusable)
    }
}

fn read_merged(paths: &[PathBuf]) -> Result<Kubeconfig, ConnectError> {
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
        let unreadable = |cause| ConnectError::new(format!("cannot read the kubeconfig {}: {cause}", path.display()));
        Ok(merged.merge(Kubeconfig::read(path).map_err(unreadable)?))
    })
}

fn paths_of(kubeconfig: Option<&PathBuf>) -> Result<Vec<PathBuf>, ConnectError> {
    if let Some(path) = kubeconfig {
        return Ok(vec![path.clone()]);
    }
    let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        let mut candidates = crate::os::home_folders().map(|home| home.join(".kube").join("config"));
        return Ok(Vec::from_iter(candidates.find(|path| path.exists())));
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
