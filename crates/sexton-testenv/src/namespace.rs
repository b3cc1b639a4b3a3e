//! A namespace for one test.

use std::fmt;
use std::time::Duration;

use serde_json::json;
use sexton_controllers::Journal;

use crate::api::Api;
use crate::blocking::block_on;
use crate::leaks::{self, Leftover};
use crate::{Error, Result, diagnosis};

/// A drop must not hang on a cluster that has stopped answering.
const DROP_TIMEOUT: Duration = Duration::from_secs(2);

/// How often to check that the server's cache has a new namespace. Giving up only makes the first create slower.
const CACHE_PROBES: usize = 20;

/// A namespace of one test's own. A drop deletes it, without waiting for the deletion to finish.
///
/// If a panic drops it, it first prints the part of the cluster's [`Diagnosis`](crate::Diagnosis) that concerns it.
#[must_use = "the namespace is deleted when this is dropped"]
pub struct TestNamespace {
    config: kube::Config,
    /// Empty if the controllers run in another process.
    journal: Journal,
}

impl TestNamespace {
    pub(crate) async fn create(mut config: kube::Config, journal: Journal, with_service_account: bool) -> Result<Self> {
        // Not the thread's generator, which tests seed.
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        config.default_namespace = format!("test-{:012x}", random >> 16);
        let (api, name) = (Api::new(&config)?, &config.default_namespace);
        let created = api.create("/api/v1/namespaces", &json!({ "metadata": { "name": name } })).await;
        created.map_err(Error::request(format!("create the namespace {name}")))?;
        // Admission sleeps for 50 ms on a create in a namespace that the server's cache has not seen yet.
        for _ in 0..CACHE_PROBES {
            if api.get(&format!("/api/v1/namespaces/{name}?resourceVersion=0")).await.is_ok() {
                break;
            }
        }
        if with_service_account {
            // Quicker than waiting for the controller, which may win the race.
            let account = json!({ "metadata": { "name": "default" } });
            let created = api.ensure(&format!("/api/v1/namespaces/{name}/serviceaccounts"), &account).await;
            created.map_err(Error::request(format!("create the ServiceAccount of {name}")))?;
        }
        Ok(Self { config, journal })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.config.default_namespace
    }

    /// A new administrator's client with this as its default namespace, for `Api::default_namespaced`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        kube::Client::try_from(self.config()).expect("the same configuration made the namespace")
    }

    /// The configuration of that client.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// What it holds now, apart from Events and what every namespace is given.
    pub async fn leftovers(&self) -> Result<Vec<Leftover>> {
        leaks::of_namespace(self.config().into(), self.name()).await
    }

    /// Waits for up to `timeout` until it has no [`leftovers`](Self::leftovers).
    ///
    /// # Panics
    ///
    /// If some remain, naming each with its finalizers; or if they cannot be listed.
    pub async fn assert_empty(&self, timeout: Duration) {
        let list = || async { self.leftovers().await.unwrap_or_else(|error| panic!("{error}")) };
        leaks::assert_none(&format!("objects are left in the namespace {}", self.name()), timeout, list).await;
    }
}

impl Drop for TestNamespace {
    fn drop(&mut self) {
        diagnosis::print_if_panicking(self.config(), &self.journal, diagnosis::Scope::Namespace(self.name()));
        block_on(async {
            let api = Api::new(&self.config).ok()?;
            tokio::time::timeout(DROP_TIMEOUT, api.delete(&format!("/api/v1/namespaces/{}", self.name()))).await.ok()
        });
    }
}

impl fmt::Debug for TestNamespace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TestNamespace").field(&self.name()).finish()
    }
}
