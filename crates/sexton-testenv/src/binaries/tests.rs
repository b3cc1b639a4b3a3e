use std::fs;

use tempfile::TempDir;

use super::version::Version;
use super::*;

/// An empty home folder, and variables that lead nowhere else.
pub(super) struct TestHome {
    pub(super) folder: TempDir,
    pub(super) environment: Environment,
}

impl TestHome {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { environment: Environment([("HOME".into(), folder.path().into())].into()), folder }
    }

    pub(super) fn cache(&self) -> PathBuf {
        self.environment.cache().unwrap()
    }

    fn set(&mut self, variable: &str, value: impl AsRef<Path>) {
        self.environment.0.insert(variable.into(), value.as_ref().into());
    }

    async fn locate(&self, version: Option<&str>) -> Result<Binaries> {
        let options = BinaryOptions { version: version.map(str::to_owned), offline: true, index: None };
        Binaries::locate_in(&options, &self.environment).await
    }

    async fn folder(&self, version: Option<&str>) -> PathBuf {
        self.locate(version).await.unwrap().api_server.parent().unwrap().to_owned()
    }

    async fn error_message(&self, version: Option<&str>) -> String {
        self.locate(version).await.unwrap_err().to_string()
    }
}

pub(super) fn fill(folder: PathBuf) -> PathBuf {
    fs::create_dir_all(&folder).unwrap();
    PROGRAMS.iter().for_each(|program| fs::write(folder.join(program), "").unwrap());
    folder
}

#[tokio::test]
async fn each_place_overrides_those_after_it() {
    let mut home = TestHome::new();
    assert!(home.error_message(None).await.contains("offline nothing is downloaded"));

    let theirs = fill(home.environment.setup_envtest_store().unwrap().entry(Version(1, 34, 9)));
    assert_eq!(home.folder(None).await, theirs);
    let from_envtest = fill(Store::envtest(&home.cache()).entry(Version(1, 34, 8)));
    assert_eq!(home.folder(None).await, from_envtest);
    let pinned = fill(Store::pinned(&home.cache()).entry(Version(1, 34, 3)));
    assert_eq!(home.folder(None).await, pinned);

    let own = fill(home.folder.path().join("own"));
    home.set("TEST_ASSET_ETCD", own.join("etcd"));
    let found = home.locate(None).await.unwrap();
    assert_eq!([found.etcd, found.kubectl], [own.join("etcd"), pinned.join("kubectl")]);

    let assets = fill(home.folder.path().join("assets"));
    home.set("KUBEBUILDER_ASSETS", &assets);
    home.set("PATH", &own);
    home.set("TEST_ASSET_KUBECTL", "kubectl");
    let Binaries { etcd, api_server, kubectl } = home.locate(None).await.unwrap();
    assert_eq!([etcd, api_server, kubectl], [own.join("etcd"), assets.join("kube-apiserver"), own.join("kubectl")]);

    home.set("TEST_ASSET_KUBE_APISERVER", own.join("gone"));
    assert!(home.error_message(None).await.starts_with("TEST_ASSET_KUBE_APISERVER names"));
}

#[tokio::test]
async fn a_minor_gets_its_newest_whole_entry_and_a_full_version_only_itself() {
    let home = TestHome::new();
    let store = home.environment.setup_envtest_store().unwrap();
    let [old, new, damaged] = [2, 10, 11].map(|patch| fill(store.entry(Version(1, 33, patch))));
    fs::remove_file(damaged.join("etcd")).unwrap();

    for minor in ["1.33", "v1.33", "1.33.x"] {
        assert_eq!(home.folder(Some(minor)).await, new);
    }
    assert_eq!(home.folder(Some("v1.33.2")).await, old);
    for absent in ["1.33.4", "1.32"] {
        assert!(home.error_message(Some(absent)).await.starts_with(&format!("Kubernetes {absent} is not cached")));
    }
}

#[tokio::test]
async fn a_server_from_the_environment_must_have_the_chosen_version() {
    let real = Binaries::locate(&BinaryOptions::default()).await.unwrap();
    let mut home = TestHome::new();
    home.set("KUBEBUILDER_ASSETS", fill(home.folder.path().join("assets")));
    home.set("TEST_ASSET_KUBE_APISERVER", &real.api_server);
    let named = home.environment.named("kube-apiserver").unwrap().unwrap();
    let version = Version::of(&named.path).await.unwrap().unwrap().to_string();

    assert_eq!(home.locate(Some(&version)).await.unwrap().api_server, real.api_server);
    let error_message = home.error_message(Some("1.31.999")).await;
    assert!(error_message.contains(&format!("is {version}; unset TEST_ASSET_KUBE_APISERVER")), "{error_message}");
}

#[tokio::test]
async fn other_versions_are_refused() {
    for version in ["", "1", "1.30", "2.33", "1.33.4.x", "1.33.04", "1.34.0-rc.1", "latest", "../1.33"] {
        let error_message = TestHome::new().error_message(Some(version)).await;
        assert!(
            error_message.contains("is not a supported Kubernetes version; choose 1.31 or later"),
            "{error_message}"
        );
    }
}
