//! The environment variables that locate binaries and the cache.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::ASSETS_HINT;
use super::store::Store;
use super::version::{Version, VersionSelector};
use crate::{Error, Result};

/// A copy of the variables, so that tests can each have their own.
pub(super) struct Environment(pub(super) HashMap<OsString, OsString>);

impl Environment {
    pub(super) fn of_process() -> Self {
        let home = env::home_dir().map(|home| (OsString::from("HOME"), home.into_os_string()));
        Self(env::vars_os().chain(home).collect())
    }

    /// An empty variable counts as unset.
    pub(super) fn get(&self, variable: &str) -> Option<&Path> {
        self.0.get(OsStr::new(variable)).filter(|value| !value.is_empty()).map(Path::new)
    }

    pub(super) fn cache(&self) -> Result<PathBuf> {
        let folder = self.folder("XDG_CACHE_HOME", "sexton").or_else(|| self.folder("HOME", ".cache/sexton"));
        let reason = format!("neither XDG_CACHE_HOME nor HOME names a place for the cache; {ASSETS_HINT}");
        folder.ok_or(Error::Binaries { reason })
    }

    pub(super) fn setup_envtest_store(&self) -> Option<Store> {
        let home = if cfg!(target_os = "macos") {
            self.folder("HOME", "Library/Application Support/io.kubebuilder.envtest")
        } else {
            let from_xdg = self.folder("XDG_DATA_HOME", "kubebuilder-envtest");
            from_xdg.or_else(|| self.folder("HOME", ".local/share/kubebuilder-envtest"))
        };
        home.map(|home| Store::of_setup_envtest(&home))
    }

    fn folder(&self, variable: &str, below: &str) -> Option<PathBuf> {
        self.get(variable).filter(|base| base.is_absolute()).map(|base| base.join(below))
    }

    /// The program that envtest's variables name. One that is named and missing is an error.
    pub(super) fn named(&self, program: &str) -> Result<Option<NamedProgram>> {
        let own = format!("TEST_ASSET_{}", program.to_uppercase().replace('-', "_"));
        let resolve = |path: &Path| std::path::absolute(path).map_err(Error::io("resolve", path));
        let (path, reason, variable) = if let Some(value) = self.get(&own) {
            let path = resolve(&self.on_path(value).unwrap_or_else(|| value.to_owned()))?;
            (path, format!("{own} names {}, which is not a file", value.display()), own)
        } else if let Some(folder) = self.get("KUBEBUILDER_ASSETS") {
            let folder = resolve(folder)?;
            let reason = format!("there is no {program} in {}; {ASSETS_HINT}", folder.display());
            (folder.join(program), reason, "KUBEBUILDER_ASSETS".to_owned())
        } else {
            return Ok(None);
        };
        if let Some(real) = crate::envtest::program_behind(&path) {
            // Its version may have been pruned since.
            return Ok(real.is_file().then_some(NamedProgram { path: real, variable, is_wrapped: true }));
        }
        let named = NamedProgram { path, variable, is_wrapped: false };
        if named.path.is_file() { Ok(Some(named)) } else { Err(Error::Binaries { reason }) }
    }

    /// envtest runs a name without a slash from `PATH`.
    fn on_path(&self, name: &Path) -> Option<PathBuf> {
        let folders = self.get("PATH").filter(|_| !name.to_string_lossy().contains('/'))?;
        env::split_paths(folders).map(|folder| folder.join(name)).find(|path| path.is_file())
    }
}

/// A program, and the variable that led to it.
pub(super) struct NamedProgram {
    pub(super) path: PathBuf,
    variable: String,
    /// The variable names a folder of `sexton envtest`, and this is the program behind its wrapper.
    pub(super) is_wrapped: bool,
}

impl NamedProgram {
    pub(super) async fn check_version(&self, selector: VersionSelector) -> Result<()> {
        let (path, variable) = (self.path.display(), &self.variable);
        let found = match Version::of(&self.path).await? {
            Some(version) if selector.matches(version) => return Ok(()),
            Some(version) => format!("is {version}"),
            None => "does not tell its version".to_owned(),
        };
        let conflict = format!("Kubernetes {selector} is chosen, but {path} {found}");
        Err(Error::Binaries { reason: format!("{conflict}; unset {variable}, or choose no version") })
    }
}
