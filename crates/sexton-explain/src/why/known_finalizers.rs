//! The table of well-known finalizers, which is `known_finalizers.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use sexton_core::{Object, Resource};

use crate::pattern;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct KnownFinalizer {
    names: Vec<String>,
    on: Option<String>,
    pub(super) controller: String,
    pub(super) until: String,
    pub(super) abandons: String,
    #[serde(default)]
    pub(super) workloads: Vec<String>,
    #[serde(default)]
    pub(super) leases: Vec<String>,
    #[serde(default)]
    pub(super) may_be_hidden: bool,
    #[serde(default)]
    pub(super) waits_for: Vec<Link>,
    pub(super) special: Option<Special>,
}

/// A way in which objects of another kind keep a finalizer on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Link {
    pub(super) resource: String,
    field: String,
    #[serde(default)]
    only_if: BTreeMap<String, Value>,
    #[serde(default)]
    unless: BTreeMap<String, Value>,
    pub(super) says: String,
    pub(super) deleting_it: String,
}

/// A wait that takes code to follow.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Special {
    Attachment,
    Drain,
    Job,
    Reclaim,
}

static TABLE: LazyLock<Vec<KnownFinalizer>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("known_finalizers.yaml")).expect("a test reads the table"));

pub(super) fn find(finalizer: &str, resource: &Resource) -> Option<&'static KnownFinalizer> {
    TABLE.iter().find(|known| {
        known.names.iter().any(|name| pattern::matches(name, finalizer))
            && known.on.as_ref().is_none_or(|on| pattern::matches(on, &resource.to_string()))
    })
}

impl Link {
    pub(super) fn joins(&self, other: &Value, object: &Object) -> bool {
        let holds = |(field, value): (&String, &Value)| other.pointer(field) == Some(value);
        let identity = if self.field.ends_with("/uid") { object.uid.to_string() } else { object.name.to_string() };
        other.pointer(&self.field).is_some_and(|value| *value == identity)
            && self.only_if.iter().all(holds)
            && !self.unless.iter().any(holds)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fields;

    #[test]
    fn each_field_that_the_table_names_is_one_that_is_read() {
        let links: Vec<&Link> = TABLE.iter().flat_map(|known| &known.waits_for).collect();
        assert!(links.len() > 5);
        for link in links {
            let (plural, group) = link.resource.split_once('.').unwrap_or((&link.resource, ""));
            let kind =
                fields::kind_with_plural(group, plural).unwrap_or_else(|| panic!("no fields of {plural} are read"));
            for field in link.only_if.keys().chain(link.unless.keys()).chain([&link.field]) {
                let mut object = field
                    .rsplit('/')
                    .filter(|step| !step.is_empty())
                    .fold(json!(1), |inner, step| json!({step: inner}));
                fields::prune(group, kind, &mut object);
                assert_eq!(object.pointer(field), Some(&json!(1)), "add {field} of {kind} to fields.rs");
            }
        }
    }

    #[test]
    fn no_entry_hides_a_later_one() {
        for (position, known) in TABLE.iter().enumerate() {
            let mut resource = Resource::default();
            resource.plural = known.on.as_deref().unwrap_or("things").into();
            for name in &known.names {
                assert!(find(name, &resource).is_some_and(|found| std::ptr::eq(found, &TABLE[position])), "{name}");
            }
        }
    }
}
