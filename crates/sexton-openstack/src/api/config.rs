//! Finds the credentials, as the `openstack` command does: in `clouds.yaml` and `secure.yaml`, or in `OS_*` variables.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The settings that decide whose resources are reached.
const IDENTITY: [&str; 3] = ["auth_url", "project_id", "project_name"];

/// Reads an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Declares the settings of one level of the file. Each is read as text, so a password of digits stays as it was typed.
macro_rules! settings {
    ($name:ident { $($field:ident)* } $($rest:tt)*) => {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct $name { $($field: Option<String>,)* $($rest)* }

        impl $name {
            fn pairs(&self) -> Vec<(&'static str, Option<&String>)> {
                vec![$((stringify!($field), self.$field.as_ref())),*]
            }
        }
    };
}

settings!(Auth {
    auth_url username user_id password user_domain_name user_domain_id project_id project_name tenant_id tenant_name
    project_domain_name project_domain_id domain_name domain_id default_domain
    application_credential_id application_credential_name application_credential_secret
});
settings!(Entry {
    auth_type region_name interface endpoint_type cacert cert key verify insecure
    network_endpoint_override load_balancer_endpoint_override block_storage_endpoint_override
} auth: Option<Auth>);

#[derive(Deserialize)]
struct File {
    clouds: Option<BTreeMap<String, Option<Entry>>>,
}

/// One cloud's settings by their names in the file. It has no `Debug`, since it holds a credential.
#[derive(Default, PartialEq)]
pub(crate) struct Config(BTreeMap<&'static str, String>);

/// The first of the usual places that has this file.
fn find(stem: &str, variable: &str, environment: Environment<'_>) -> Option<PathBuf> {
    let path_in = |name: &str| environment(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let own = path_in("XDG_CONFIG_HOME").or_else(|| Some(path_in("HOME")?.join(".config")));
    let folders = [Some(".".into()), own.map(|folder| folder.join("openstack")), Some("/etc/openstack".into())];
    let in_folder = |folder: PathBuf| ["yaml", "yml", "json"].map(|ending| folder.join(format!("{stem}.{ending}")));
    path_in(variable).or_else(|| folders.into_iter().flatten().flat_map(in_folder).find(|path| path.exists()))
}

fn read_file(path: &Path) -> Result<BTreeMap<String, Config>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not text in UTF-8 or UTF-16");
    // The parser's message would quote the file, and with it a password.
    let documents: Vec<File> = serde_saphyr::from_multiple(&text).map_err(|error| match error.location() {
        Some(at) => anyhow!("it is not valid at line {}, column {}", at.line(), at.column()),
        None => anyhow!("it is not valid"),
    })?;
    let mut clouds = BTreeMap::new();
    for (name, entry) in documents.into_iter().flat_map(|file| file.clouds.unwrap_or_default()) {
        let entry = entry.unwrap_or_default();
        let pairs = entry.pairs().into_iter().chain(entry.auth.iter().flat_map(Auth::pairs));
        let config = Config::from_pairs(pairs.map(|(key, value)| (key, value.cloned())));
        ensure!(clouds.insert(name.clone(), config).is_none(), "it has the cloud {name:?} twice");
    }
    Ok(clouds)
}

impl Config {
    fn from_pairs(pairs: impl Iterator<Item = (&'static str, Option<String>)>) -> Self {
        let mut settings: BTreeMap<_, _> =
            pairs.filter_map(|(key, value)| Some((key, value.filter(|value| !value.is_empty())?))).collect();
        for (old, new) in [("tenant_id", "project_id"), ("tenant_name", "project_name"), ("endpoint_type", "interface")]
        {
            if let Some(value) = settings.remove(old) {
                settings.entry(new).or_insert(value);
            }
        }
        Self(settings)
    }

    fn from_environment(environment: Environment<'_>) -> Self {
        let (auth, entry) = (Auth::default(), Entry::default());
        let keys = auth.pairs().into_iter().chain(entry.pairs()).map(|(key, _)| key);
        Self::from_pairs(keys.map(|key| (key, environment(&format!("OS_{}", key.to_uppercase())))))
    }

    /// With a cloud's name, the variables give only what its entry lacks, such as the password.
    pub(crate) fn load(cloud: Option<&str>, environment: Environment<'_>) -> Result<Self> {
        let variables = Self::from_environment(environment);
        let named = cloud.map(String::from).or(environment("OS_CLOUD")).filter(|name| !name.is_empty());
        if named.is_none() && variables.get("auth_url").is_some() {
            return Ok(variables);
        }
        let read = |path: &Path| read_file(path).with_context(|| format!("cannot read {}", path.display()));
        let path = find("clouds", "OS_CLIENT_CONFIG_FILE", environment)
            .context("there are no credentials: no clouds.yaml was found, and OS_AUTH_URL is not set")?;
        let mut clouds = read(&path)?;
        let choices = sexton_runtime::printable(&format!("{:?}", Vec::from_iter(clouds.keys())));
        let name = match (named, clouds.keys().next()) {
            (Some(name), _) => name,
            (None, Some(only)) if clouds.len() == 1 => only.clone(),
            _ => bail!("set OS_CLOUD or --os-cloud to one of the clouds in {}: {choices}", path.display()),
        };
        let missing = || format!("{} has no cloud {name:?}, but has {choices}", path.display());
        let mut config = clouds.remove(&name).with_context(missing)?;
        if let Some(path) = find("secure", "OS_CLIENT_SECURE_FILE", environment) {
            config.0.extend(read(&path)?.remove(&name).unwrap_or_default().0);
        }
        for (key, value) in variables.0 {
            let is_same = |kept: &str| kept.trim_end_matches('/') == value.trim_end_matches('/');
            let is_ambiguous =
                (IDENTITY.contains(&key) || key == "region_name") && !config.get(key).is_none_or(is_same);
            ensure!(!is_ambiguous, "OS_{} differs from the {key} of the cloud {name:?}: unset one", key.to_uppercase());
            // A project's id in the environment would win over the name in the file.
            if !IDENTITY[1..].contains(&key) || IDENTITY[1..].iter().all(|key| config.get(key).is_none()) {
                config.0.entry(key).or_insert(value);
            }
        }
        Ok(config)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn require(&self, key: &str) -> Result<&str> {
        self.get(key).with_context(|| {
            format!("the credentials lack {key}: set it in clouds.yaml, or set OS_{}", key.to_uppercase())
        })
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>> {
        match self.get(key).map(str::to_lowercase).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
            Some("false" | "no" | "off" | "0") => Ok(Some(false)),
            Some(_) => bail!("{key} must be true or false"),
        }
    }

    /// A user or a project, by its id or by its name and domain.
    fn reference(&self, what: &str, name_key: &str) -> Result<Value> {
        if let Some(id) = self.get(&format!("{what}_id")) {
            return Ok(json!({"id": id}));
        }
        let by =
            |prefix: &str, field: &str| self.get(&format!("{prefix}domain_{field}")).map(|value| json!({field: value}));
        let own = format!("{what}_");
        let domain = by(&own, "id").or(by(&own, "name")).or(by("", "id")).or(by("", "name"));
        let domain = domain.unwrap_or_else(|| json!({"id": self.get("default_domain").unwrap_or("default")}));
        Ok(json!({"name": self.require(name_key)?, "domain": domain}))
    }

    /// The body of Keystone's `POST /auth/tokens`.
    pub(super) fn login(&self) -> Result<Value> {
        let has_secret = self.get("application_credential_secret").is_some();
        match self.get("auth_type").unwrap_or(if has_secret { "v3applicationcredential" } else { "password" }) {
            "password" | "v3password" => {
                let mut user = self.reference("user", "username")?;
                user["password"] = self.require("password")?.into();
                let identity = json!({"methods": ["password"], "password": {"user": user}});
                Ok(
                    json!({"auth": {"identity": identity, "scope": {"project": self.reference("project", "project_name")?}}}),
                )
            }
            "v3applicationcredential" => {
                let mut credential = match self.get("application_credential_name") {
                    Some(name) if self.get("application_credential_id").is_none() => {
                        json!({"name": name, "user": self.reference("user", "username")?})
                    }
                    _ => json!({"id": self.require("application_credential_id")?}),
                };
                credential["secret"] = self.require("application_credential_secret")?.into();
                Ok(
                    json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": credential}}}),
                )
            }
            other => bail!("the auth_type {other:?} is not supported; use a password or an application credential"),
        }
    }
}
