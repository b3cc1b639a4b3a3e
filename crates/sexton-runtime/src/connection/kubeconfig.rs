//! A kubeconfig as it is written. kube's types refuse a whole file for a null or a missing field in an entry that is not
//! used. In these, as in kubectl's, every field may be missing, null or empty.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

/// A string, of which the empty one counts as absent.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(from = "Option<String>")]
pub(super) struct OptionalString(pub(super) Option<String>);

impl From<Option<String>> for OptionalString {
    fn from(text: Option<String>) -> Self {
        Self(text.filter(|text| !text.is_empty()))
    }
}

impl OptionalString {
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
pub(super) struct NullableList<T>(pub(super) Vec<T>);

impl<T: Default> From<Option<Vec<Option<T>>>> for NullableList<T> {
    fn from(items: Option<Vec<Option<T>>>) -> Self {
        Self(items.into_iter().flatten().map(Option::unwrap_or_default).collect())
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Kubeconfig {
    pub(super) current_context: OptionalString,
    pub(super) contexts: NullableList<NamedContext>,
    pub(super) clusters: NullableList<NamedCluster>,
    pub(super) users: NullableList<NamedUser>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedContext {
    pub(super) name: OptionalString,
    pub(super) context: Option<Context>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub(super) cluster: OptionalString,
    pub(super) user: OptionalString,
    pub(super) namespace: OptionalString,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedCluster {
    pub(super) name: OptionalString,
    pub(super) cluster: Option<Cluster>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: OptionalString,
    pub(super) tls_server_name: OptionalString,
    pub(super) insecure_skip_tls_verify: Option<bool>,
    pub(super) certificate_authority: OptionalString,
    pub(super) certificate_authority_data: OptionalString,
    pub(super) proxy_url: OptionalString,
    pub(super) extensions: NullableList<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    pub(super) name: OptionalString,
    pub(super) extension: Option<serde_json::Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NamedUser {
    pub(super) name: OptionalString,
    pub(super) user: Option<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) client_certificate: OptionalString,
    pub(super) client_certificate_data: OptionalString,
    pub(super) client_key: OptionalString,
    pub(super) client_key_data: OptionalString,
    pub(super) token: OptionalString,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: OptionalString,
    pub(super) username: OptionalString,
    pub(super) password: OptionalString,
    #[serde(rename = "as")]
    pub(super) as_user: OptionalString,
    pub(super) as_uid: OptionalString,
    pub(super) as_groups: NullableList<OptionalString>,
    pub(super) as_user_extra: Option<HashMap<String, NullableList<OptionalString>>>,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub(super) name: OptionalString,
    pub(super) config: Option<HashMap<String, OptionalString>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: OptionalString,
    pub(super) command: OptionalString,
    pub(super) args: NullableList<OptionalString>,
    pub(super) env: NullableList<EnvVar>,
    pub(super) install_hint: OptionalString,
    pub(super) interactive_mode: OptionalString,
    pub(super) provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct EnvVar {
    pub(super) name: OptionalString,
    pub(super) value: OptionalString,
}

impl Kubeconfig {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let mut file = Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)?;
        let path = std::path::absolute(path).map_err(|error| error.to_string())?;
        file.resolve_paths(path.parent().unwrap_or(&path));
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

    fn resolve_paths(&mut self, folder: &Path) {
        let clusters = self.clusters.0.iter_mut().filter_map(|named| named.cluster.as_mut());
        let mut paths: Vec<&mut OptionalString> = clusters.map(|cluster| &mut cluster.certificate_authority).collect();
        for user in self.users.0.iter_mut().filter_map(|named| named.user.as_mut()) {
            paths.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
            // A bare name is for `PATH`.
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            paths.extend(
                command.filter(|command| command.get().is_some_and(|text| text.contains(std::path::is_separator))),
            );
        }
        for path in paths.into_iter().filter_map(|path| path.0.as_mut()).filter(|path| Path::new(path).is_relative()) {
            *path = join(folder, path).to_string_lossy().into_owned();
        }
    }
}

/// kubectl resolves `..` lexically. If the folder is a symbolic link, the system would reach another file.
fn join(folder: &Path, path: &str) -> PathBuf {
    let (joined, mut lexical) = (folder.join(path), PathBuf::new());
    for part in joined.components() {
        match part {
            Component::ParentDir => _ = lexical.pop(),
            part => lexical.push(part),
        }
    }
    if path.contains("..") && lexical.exists() { lexical } else { joined }
}

/// A parser's message quotes the file, which holds credentials, so only the position is kept.
pub(super) fn syntax_error(error: &serde_saphyr::Error) -> String {
    match error.location() {
        Some(at) => format!("it is not a valid kubeconfig at line {}, column {}", at.line(), at.column()),
        None => "it is not a valid kubeconfig".into(),
    }
}
