//! Objects in a namespace of their own, what a user does to them, and how they must end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::api::{Api, reference};
use super::wait_until;

const NAMESPACES: &str = "/api/v1/namespaces";

/// Objects are named by plural and name, as in `secrets/a`. The empty name is the namespace.
pub(crate) struct Scene {
    api: Api,
    pub(crate) namespace: String,
    /// As they were created.
    objects: BTreeMap<String, Value>,
    actions: Vec<(&'static str, String, Value)>,
    /// An object that is not named here must stay as it was created.
    ends: BTreeMap<String, End>,
}

enum End {
    Gone,
    /// It stays, with this value at a JSON pointer.
    Has(&'static str, Value),
}

impl Scene {
    pub(crate) async fn empty(api: &Api) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self::named(api, &format!("scene-{}", NEXT.fetch_add(1, Ordering::Relaxed))).await
    }

    pub(crate) async fn named(api: &Api, namespace: &str) -> Self {
        let created = api.write("POST", NAMESPACES, json!({"metadata": {"name": namespace}})).await;
        let objects = [(String::new(), created)].into();
        Self { api: api.clone(), namespace: namespace.into(), objects, actions: Vec::new(), ends: BTreeMap::new() }
    }

    /// A deletion under each policy, among objects that must outlive them.
    pub(crate) async fn cascade(api: &Api) -> Self {
        let mut scene = Self::empty(api).await;
        scene.add("configmaps/keeper", &[]).await;
        scene.add("secrets/kept", &["configmaps/keeper"]).await;
        for (name, policy) in [("back", "Background"), ("fore", "Foreground")] {
            let [owner, child, grandchild] = [
                format!("configmaps/{name}"),
                format!("secrets/{name}-child"),
                format!("configmaps/{name}-grandchild"),
            ];
            scene.add(&owner, &[]).await;
            scene.add(&child, &[&owner]).await;
            scene.add(&grandchild, &[&child]).await;
            scene.will_delete(&owner, policy);
            scene.must_go(&child);
            scene.must_go(&grandchild);
        }
        scene.add("secrets/shared", &["configmaps/back", "configmaps/keeper"]).await;
        scene.must_belong_to("secrets/shared", &["configmaps/keeper"]);
        scene.add_orphaning().await;
        scene
    }

    pub(crate) async fn add_orphaning(&mut self) {
        self.add("configmaps/parent", &[]).await;
        for orphan in ["secrets/orphan", "configmaps/orphan"] {
            self.add(orphan, &["configmaps/parent"]).await;
            self.must_belong_to(orphan, &[]);
        }
        self.will_delete("configmaps/parent", "Orphan");
    }

    pub(crate) async fn namespace_deletion(api: &Api) -> Self {
        let mut scene = Self::empty(api).await;
        scene.add_with("pods/content", json!({"spec": {"containers": [{"name": "c", "image": "none"}]}})).await;
        scene.add("configmaps/content", &[]).await;
        scene.add("secrets/content", &[]).await;
        ["pods/content", "configmaps/content", "secrets/content"].into_iter().for_each(|name| scene.must_go(name));
        scene.will_delete("", "Background");
        scene
    }

    /// A quota that must be counted for the first time.
    pub(crate) async fn new_quota(api: &Api) -> Self {
        let mut scene = Self::empty(api).await;
        scene.add("secrets/a", &[]).await;
        scene.add("secrets/b", &[]).await;
        let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": {"secrets": "5"}}});
        scene.actions.push(("POST", "resourcequotas".into(), quota));
        scene.ends.insert("resourcequotas/q".into(), End::Has("/status/used/secrets", "2".into()));
        scene
    }

    /// A quota whose usage must fall. It needs Sexton to be at work already.
    pub(crate) async fn freed_quota(api: &Api) -> Self {
        let mut scene = Self::new_quota(api).await;
        scene.act().await;
        scene.until_settled().await;
        scene.actions.clear();
        scene.will_delete("secrets/b", "Background");
        scene.ends.insert("resourcequotas/q".into(), End::Has("/status/used/secrets", "1".into()));
        scene
    }

    /// Garbage that only events of both config maps and secrets lead to.
    pub(super) async fn canary(api: &Api) -> Self {
        let mut scene = Self::empty(api).await;
        scene.add("configmaps/canary-owner", &[]).await;
        scene.add("secrets/canary", &["configmaps/canary-owner"]).await;
        scene.add("configmaps/canary", &["secrets/canary"]).await;
        scene.will_delete("configmaps/canary-owner", "Background");
        scene.must_go("configmaps/canary");
        scene.must_go("secrets/canary");
        scene
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{NAMESPACES}/{}/{name}", self.namespace).trim_end_matches('/').into()
    }

    pub(crate) async fn add(&mut self, name: &str, owners: &[&str]) -> Value {
        self.add_with(name, json!({"metadata": {"ownerReferences": self.references(owners)}})).await
    }

    pub(crate) async fn add_with(&mut self, name: &str, mut object: Value) -> Value {
        let (plural, own_name) = name.split_once('/').unwrap();
        object["metadata"]["name"] = own_name.into();
        let created = self.api.write("POST", &self.path(plural), object).await;
        self.objects.insert(name.into(), created.clone());
        created
    }

    fn references(&self, owners: &[&str]) -> Value {
        if owners.is_empty() {
            Value::Null
        } else {
            owners.iter().map(|name| reference(&self.objects[*name])).collect()
        }
    }

    pub(crate) fn will_delete(&mut self, name: &str, policy: &str) {
        self.actions.push(("DELETE", name.into(), json!({"propagationPolicy": policy})));
        self.must_go(name);
    }

    pub(crate) fn must_go(&mut self, name: &str) {
        self.ends.insert(name.into(), End::Gone);
    }

    pub(crate) fn must_belong_to(&mut self, name: &str, owners: &[&str]) {
        self.ends.insert(name.into(), End::Has("/metadata/ownerReferences", self.references(owners)));
    }

    /// Expects every object to be as it was created.
    pub(crate) fn must_be_untouched(&mut self) {
        self.ends.clear();
    }

    /// Does what the user was to do.
    pub(crate) async fn act(&self) {
        for (method, name, body) in &self.actions {
            self.api.send(method, &self.path(name), body).await.unwrap();
        }
    }

    pub(crate) async fn exists(&self, name: &str) -> bool {
        self.api.get(&self.path(name)).await.is_some()
    }

    pub(crate) async fn until_gone(&self, name: &str) {
        wait_until(&format!("{} is gone", self.path(name)), async || !self.exists(name).await).await;
    }

    /// An object that has not reached its end.
    pub(crate) async fn unsettled(&self) -> Option<&str> {
        for (name, end) in &self.ends {
            let settled = match (end, self.api.get(&self.path(name)).await) {
                (End::Gone, now) => now.is_none(),
                (End::Has(pointer, value), Some(now)) => now.pointer(pointer).unwrap_or(&Value::Null) == value,
                (End::Has(..), None) => panic!("{} was deleted", self.path(name)),
            };
            if !settled {
                return Some(name);
            }
        }
        None
    }

    pub(crate) async fn until_settled(&self) {
        while let Some(name) = self.unsettled().await {
            wait_until(&format!("{} settles", self.path(name)), async || self.unsettled().await != Some(name)).await;
        }
    }

    pub(crate) async fn assert_no_loss(&self) {
        for (name, created) in self.objects.iter().filter(|(name, _)| !matches!(self.ends.get(*name), Some(End::Gone)))
        {
            let path = self.path(name);
            let now = self.api.get(&path).await.unwrap_or_else(|| panic!("{path} was deleted"));
            assert_eq!(now["metadata"]["deletionTimestamp"], Value::Null, "{path} is being deleted");
            assert!(self.ends.contains_key(name) || now == *created, "{path} was changed: {now}");
        }
    }
}
