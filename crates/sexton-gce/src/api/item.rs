//! One resource, as the API gives it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::link::Link;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    pub(crate) link: Link,
    pub(crate) fields: Value,
}

fn add_links(value: &Value, links: &mut BTreeSet<Link>) {
    match value {
        Value::String(text) => links.extend(Link::parse(text)),
        Value::Array(all) => all.iter().for_each(|each| add_links(each, links)),
        Value::Object(fields) => {
            // These name the resource itself, what needs it, or where its data once came from.
            let is_needed = |name: &str| {
                !matches!(name, "users" | "usedBy") && !name.starts_with("selfLink") && !name.starts_with("source")
            };
            fields.iter().filter(|(name, _)| is_needed(name)).for_each(|(_, each)| add_links(each, links));
        }
        _ => {}
    }
}

impl Item {
    pub(crate) fn new(fields: Value) -> Option<Self> {
        Some(Self { link: Link::parse(fields["selfLink"].as_str()?)?, fields })
    }

    /// Empty if it has no such field.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.fields[field].as_str().unwrap_or_default()
    }

    pub(crate) fn texts(&self, pointer: &str) -> impl Iterator<Item = &str> {
        self.fields.pointer(pointer).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    pub(crate) fn link_in(&self, field: &str) -> Option<Link> {
        Link::parse(self.text(field))
    }

    /// Every resource that it needs, in whichever field.
    pub(crate) fn links(&self) -> BTreeSet<Link> {
        let mut links = BTreeSet::new();
        add_links(&self.fields, &mut links);
        links
    }

    /// A value in a description that is JSON.
    pub(crate) fn described(&self, key: &str) -> Option<String> {
        let description: Value = serde_json::from_str(self.text("description")).ok()?;
        description[key].as_str().filter(|value| !value.is_empty()).map(Into::into)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.fields["labels"][key].as_str().filter(|value| !value.is_empty())
    }

    pub(crate) fn created(&self) -> Option<Timestamp> {
        self.text("creationTimestamp").parse().ok()
    }
}
