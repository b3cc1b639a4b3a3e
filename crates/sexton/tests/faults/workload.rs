//! Objects in a namespace of their own, what a user does to them, and how they must end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use sexton_e2e::{Api, owner_reference, wait_until};

const NAMESPACES: &str = "/api/v1/namespaces";

/// Objects are named by plural and name, as in `secrets/a`. The empty name is the namespace.
pub(crate) struct Workload {
    api: Api,
    pub(crate) namespace: String,
    /// As they were created.
    objects: BTreeMap<String, Value>,
    actions: Vec<Action>,
    /// An object that is not named here must stay as it was created.
    expected: BTreeMap<String, Expected>,
}

struct Action {
    method: &'static str,
    name: String,
    body: Value,
}

enum Expected {
    Gone,
    /// It stays, with this value at a JSON pointer.
    Has(&'static str, Value),
}

impl Workload {
    pub(crate) async fn empty(api: &Api) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self::named(api, &format!("workload-{}", NEXT.fetch_add(1, Ordering::Relaxed))).await
    }

    pub(crate) async fn named(api: &Api, namespace: &str) -> Self {
        let created = api.create(NAMESPACES, json!({"metadata": {"name": namespace}})).await;
        let objects = [(String::new(), created)].into();
        Self { api: api.clone(), namespace: namespace.into(), objects, actions: Vec::new(), expected: BTreeMap::new() }
    }

    /// A deletion under each policy, among objects that must outlive them.
    pub(crate) async fn cascade(api: &Api) -> Self {
        let mut workload = Self::empty(api).await;
        workload.add("configmaps/keeper", &[]).await;
        workload.add("secrets/kept", &["configmaps/keeper"]).await;
        for (name, policy) in [("back", "Background"), ("fore", "Foreground")] {
            let [owner, child, grandchild] = [
                format!("configmaps/{name}"),
                format!("secrets/{name}-child"),
                format!("configmaps/{name}-grandchild"),
            ];
            workload.add(&owner, &[]).await;
            workload.add(&child, &[&owner]).await;
            workload.add(&grandchild, &[&child]).await;
            workload.will_delete(&owner, policy);
            workload.must_go(&child);
            workload.must_go(&grandchild);
        }
        workload.add("secrets/shared", &["configmaps/back", "configmaps/keeper"]).await;
        workload.must_belong_to("secrets/shared", &["configmaps/keeper"]);
        workload.add_orphaning().await;
        workload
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
        let mut workload = Self::empty(api).await;
        workload.add_with("pods/content", json!({"spec": {"containers": [{"name": "c", "image": "none"}]}})).await;
        workload.add("configmaps/content", &[]).await;
        workload.add("secrets/content", &[]).await;
        ["pods/content", "configmaps/content", "secrets/content"].into_iter().for_each(|name| workload.must_go(name));
        workload.will_delete("", "Background");
        workload
    }

    /// A quota that must be counted for the first time.
    pub(crate) async fn new_quota(api: &Api) -> Self {
        let mut workload = Self::empty(api).await;
        workload.add("secrets/a", &[]).await;
        workload.add("secrets/b", &[]).await;
        let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": {"secrets": "5"}}});
        workload.actions.push(Action { method: "POST", name: "resourcequotas".into(), body: quota });
        workload.expected.insert("resourcequotas/q".into(), Expected::Has("/status/used/secrets", "2".into()));
        workload
    }

    /// A quota whose usage must fall. It needs Sexton to be at work already.
    pub(crate) async fn freed_quota(api: &Api) -> Self {
        let mut workload = Self::new_quota(api).await;
        workload.act().await;
        workload.until_settled().await;
        workload.actions.clear();
        workload.will_delete("secrets/b", "Background");
        workload.expected.insert("resourcequotas/q".into(), Expected::Has("/status/used/secrets", "1".into()));
        workload
    }

    /// Garbage that only events of both config maps and secrets lead to.
    pub(crate) async fn canary(api: &Api) -> Self {
        let mut workload = Self::empty(api).await;
        workload.add("configmaps/canary-owner", &[]).await;
        workload.add("secrets/canary", &["configmaps/canary-owner"]).await;
        workload.add("configmaps/canary", &["secrets/canary"]).await;
        workload.will_delete("configmaps/canary-owner", "Background");
        workload.must_go("configmaps/canary");
        workload.must_go("secrets/canary");
        workload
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
        let created = self.api.create(&self.path(plural), object).await;
        self.objects.insert(name.into(), created.clone());
        created
    }

    fn references(&self, owners: &[&str]) -> Value {
        if owners.is_empty() {
            Value::Null
        } else {
            owners.iter().map(|name| owner_reference(&self.objects[*name])).collect()
        }
    }

    pub(crate) fn will_delete(&mut self, name: &str, policy: &str) {
        self.actions.push(Action { method: "DELETE", name: name.into(), body: json!({"propagationPolicy": policy}) });
        self.must_go(name);
    }

    pub(crate) fn must_go(&mut self, name: &str) {
        self.expected.insert(name.into(), Expected::Gone);
    }

    pub(crate) fn must_belong_to(&mut self, name: &str, owners: &[&str]) {
        self.expected.insert(name.into(), Expected::Has("/metadata/ownerReferences", self.references(owners)));
    }

    /// Expects every object to be as it was created.
    pub(crate) fn must_be_untouched(&mut self) {
        self.expected.clear();
    }

    /// Does what the user was to do.
    pub(crate) async fn act(&self) {
        for Action { method, name, body } in &self.actions {
            self.api.send_ok(method, &self.path(name), body.clone()).await;
        }
    }

    pub(crate) async fn exists(&self, name: &str) -> bool {
        self.api.get(&self.path(name)).await.is_some()
    }

    pub(crate) async fn until_gone(&self, name: &str) {
        self.api.wait_for_deletion(&self.path(name)).await;
    }

    /// An object that has not reached its end.
    pub(crate) async fn unsettled(&self) -> Option<&str> {
        for (name, end) in &self.expected {
            let settled = match (end, self.api.get(&self.path(name)).await) {
                (Expected::Gone, now) => now.is_none(),
                (Expected::Has(pointer, value), Some(now)) => now.pointer(pointer).unwrap_or(&Value::Null) == value,
                (Expected::Has(..), None) => panic!("{} was deleted", self.path(name)),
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
        for (name, created) in
            self.objects.iter().filter(|(name, _)| !matches!(self.expected.get(*name), Some(Expected::Gone)))
        {
            let path = self.path(name);
            let now = self.api.get(&path).await.unwrap_or_else(|| panic!("{path} was deleted"));
            assert_eq!(now["metadata"]["deletionTimestamp"], Value::Null, "{path} is being deleted");
            assert!(self.expected.contains_key(name) || now == *created, "{path} was changed: {now}");
        }
    }
}
