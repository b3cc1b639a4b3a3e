//! A kubeconfig as it is written. kube's types refuse a whole file for a null or a missing field in an entry that is not
//! used. In these, as in kubectl's, every field may be missing, null or empty.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

/// A string, of which the empty one counts as absent.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(from = "Option<String>")]
pub(super) struct Text(pub(super) Option<String>);

impl From<Option<String>> for Text {
    fn from(text: Option<String>) -> Self {
        Self(text.filter(|text| !text.is_empty()))
    }
}

impl Text {
    pub(super) fn get(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub(super) fn or_empty(&self) -> String {
        self.0.clone().unwrap_or_default()
    }
}

/// A list in which null stands for an empty list, or an empty item.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Option<Vec<Option<T>>>", bound = "T: Default + Deserialize<'de>")]
pub(super) struct List<T>(pub(super) Vec<T>);

impl<T: Default> From<Option<Vec<Option<T>>>> for List<T> {
    fn from(items: Option<Vec<Option<T>>>) -> Self {
        Self(items.into_iter().flatten().map(Option::unwrap_or_default).collect())
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct File {
    pub(super) current_context: Text,
    pub(super) contexts: List<NamedContext>,
    pub(super) clusters: List<NamedCluster>,
    pub(super) users: List<NamedUser>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedContext {
    pub(super) name: Text,
    pub(super) context: Option<Context>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub(super) cluster: Text,
    pub(super) user: Text,
    pub(super) namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedCluster {
    pub(super) name: Text,
    pub(super) cluster: Option<Cluster>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: Text,
    pub(super) tls_server_name: Text,
    pub(super) insecure_skip_tls_verify: Option<bool>,
    pub(super) certificate_authority: Text,
    pub(super) certificate_authority_data: Text,
    pub(super) proxy_url: Text,
    pub(super) extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    pub(super) name: Text,
    pub(super) extension: Option<serde_json::Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedUser {
    pub(super) name: Text,
    pub(super) user: Option<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) client_certificate: Text,
    pub(super) client_certificate_data: Text,
    pub(super) client_key: Text,
    pub(super) client_key_data: Text,
    pub(super) token: Text,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: Text,
    pub(super) username: Text,
    pub(super) password: Text,
    #[serde(rename = "as")]
    pub(super) as_user: Text,
    pub(super) as_uid: Text,
    pub(super) as_groups: List<Text>,
    pub(super) as_user_extra: Option<HashMap<String, List<Text>>>,
    pub(super) auth_provider: Option<Provider>,
    pub(super) exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Provider {
    pub(super) name: Text,
    pub(super) config: Option<HashMap<String, Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: Text,
    pub(super) command: Text,
    pub(super) args: List<Text>,
    pub(super) env: List<Variable>,
    pub(super) install_hint: Text,
    pub(super) interactive_mode: Text,
    pub(super) provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub(super) name: Text,
    pub(super) value: Text,
}

impl File {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let mut file = Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)?;
        let path = std::path::absolute(path).map_err(|error| error.to_string())?;
        file.anchor_paths(path.parent().unwrap_or(&path));
        Ok(file)
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            // Such as a short digest, `12e4567`, in an extension.
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            // Many users may share one anchor. What aliases expand to is still limited.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        let documents =
            serde_saphyr::from_multiple_with_options(text, options).map_err(|error| syntax_error(&error))?;
        Ok(documents.into_iter().fold(Self::default(), Self::merge))
    }

    /// The first entry of a name is the one that is used.
    pub(super) fn merge(mut self, later: Self) -> Self {
        self.current_context.0 = self.current_context.0.or(later.current_context.0);
        self.contexts.0.extend(later.contexts.0);
        self.clusters.0.extend(later.clusters.0);
        self.users.0.extend(later.users.0);
        self
    }

    fn anchor_paths(&mut self, folder: &Path) {
        let clusters = self.clusters.0.iter_mut().filter_map(|named| named.cluster.as_mut());
        let mut paths: Vec<&mut Text> = clusters.map(|cluster| &mut cluster.certificate_authority).collect();
        for user in self.users.0.iter_mut().filter_map(|named| named.user.as_mut()) {
            paths.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
            // A bare name is for `PATH`.
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            paths.extend(command.filter(|command| command.get().is_some_and(|text| text.contains('/'))));
        }
        for path in paths.into_iter().filter_map(|path| path.0.as_mut()).filter(|path| Path::new(path).is_relative()) {
            *path = join(folder, path).to_string_lossy().into_owned();
        }
    }
}

/// kubectl cancels `..` against the folder's name, which leads elsewhere than the system goes if the folder is a link.
fn join(folder: &Path, path: &str) -> PathBuf {
    let (joined, mut cancelled) = (folder.join(path), PathBuf::new());
    for part in joined.components() {
        match part {
            Component::ParentDir => _ = cancelled.pop(),
            part => cancelled.push(part),
        }
    }
    if path.contains("..") && cancelled.exists() { cancelled } else { joined }
}

/// A parser's message quotes the file, which holds credentials, so only the position is kept.
pub(super) fn syntax_error(error: &serde_saphyr::Error) -> String {
    match error.location() {
        Some(at) => format!("it is not a valid kubeconfig at line {}, column {}", at.line(), at.column()),
        None => "it is not a valid kubeconfig".into(),
    }
}
