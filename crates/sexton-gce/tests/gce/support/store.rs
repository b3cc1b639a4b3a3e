//! The stand-in's resources, and what each write does to them. A resource is in use while another links to it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::discovery::{self, Checker};

pub(crate) const ROOT: &str = "https://www.googleapis.com/compute/v1/";

/// An HTTP status, and the reason as an operation spells it.
pub(super) type Failure = (u16, &'static str);

pub(super) const NOT_FOUND: Failure = (404, "RESOURCE_NOT_FOUND");

/// The path in a link, or in a path.
pub(crate) fn path_of(link: &Value) -> &str {
    link.as_str().map_or("", |text| &text[text.find("projects/").unwrap_or(text.len())..])
}

pub(super) fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

/// Makes each path a whole link, as GCE does, and collects them all.
fn lengthen(value: &mut Value, links: &mut BTreeSet<String>) {
    match value {
        Value::String(text) if text.starts_with("projects/") || text.starts_with("https://www.googleapis.com/") => {
            let path = path_of(value).to_owned();
            *value = format!("{ROOT}{path}").into();
            links.insert(path);
        }
        Value::Array(all) => all.iter_mut().for_each(|each| lengthen(each, links)),
        Value::Object(fields) => {
            fields.retain(|_, field| *field != json!([]));
            fields.values_mut().for_each(|each| lengthen(each, links));
        }
        _ => {}
    }
}

struct Stored {
    fields: Value,
    links: BTreeSet<String>,
    /// The paths of a group's instances.
    members: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Store {
    resources: BTreeMap<String, Stored>,
    issued: u32,
    pub(super) checker: Checker,
}

impl Store {
    pub(super) fn next_number(&mut self) -> u32 {
        self.issued += 1;
        self.issued
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &String> {
        self.resources.keys()
    }

    fn users(&self, path: &str) -> impl Iterator<Item = &String> {
        self.resources.iter().filter(move |(_, each)| each.links.contains(path)).map(|(user, _)| user)
    }

    pub(crate) fn members(&self, group: &str) -> Vec<String> {
        Vec::from_iter(
            self.resources[group].members.iter().filter(|member| self.resources.contains_key(*member)).cloned(),
        )
    }

    /// The path of what has this name or this numeric id.
    pub(super) fn resolve(&self, path: &str) -> Result<String, Failure> {
        let has_id = |(each, stored): &(&String, &Stored)| {
            format!("{}/{}", parent_of(each), stored.fields["id"].as_str().unwrap()) == path
        };
        let found = self.resources.get_key_value(path).or_else(|| self.resources.iter().find(has_id));
        found.map(|(path, _)| path.clone()).ok_or(NOT_FOUND)
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        let mut fields = self.resources[path].fields.clone();
        let collection = parent_of(path).rsplit('/').next().unwrap();
        if matches!(collection, "addresses" | "disks") {
            let users = Vec::from_iter(self.users(path).map(|user| format!("{ROOT}{user}")));
            let status = if users.is_empty() { "RESERVED" } else { (fields["users"] = users.into(), "IN_USE").1 };
            fields["status"] = if collection == "disks" { "READY" } else { status }.into();
        } else if matches!(collection, "networkEndpointGroups" | "instanceGroups") {
            fields["size"] = self.members(path).len().into();
        } else if collection == "backendServices" && self.users(path).next().is_some() {
            fields["usedBy"] = self.users(path).map(|user| json!({"reference": format!("{ROOT}{user}")})).collect();
        }
        fields
    }

    /// Fails if a link leads nowhere. A pool may keep a deleted instance, and the rest are not modelled.
    fn links_of(&self, fields: &mut Value) -> Result<BTreeSet<String>, Failure> {
        let (mut links, unchecked) = (BTreeSet::new(), ["/instances/", "/diskTypes/", "/snapshots/", "/keyRings/"]);
        lengthen(fields, &mut links);
        links.retain(|link| link != path_of(&fields["selfLink"]) && link.split('/').count() > 4);
        links.retain(|link| !unchecked.iter().any(|part| link.contains(part)));
        if links.iter().all(|link| self.resources.contains_key(link)) { Ok(links) } else { Err(NOT_FOUND) }
    }

    /// Returns its path.
    pub(super) fn insert(&mut self, collection: &str, mut fields: Value) -> Result<String, Failure> {
        let (path, number) = (format!("{collection}/{}", fields["name"].as_str().unwrap()), self.next_number());
        if self.resources.contains_key(&path) {
            return Err((409, "RESOURCE_ALREADY_EXISTS"));
        }
        let (method, _) =
            discovery::route("POST", collection).unwrap_or_else(|| panic!("{collection} takes no insert"));
        let properties = &discovery::schema(&method["request"])["properties"];
        (fields["kind"], fields["id"]) = (properties["kind"]["default"].clone(), number.to_string().into());
        fields["selfLink"] = path.as_str().into();
        let pacific = jiff::tz::Offset::constant(-8);
        fields["creationTimestamp"] = format!("{:.3}", jiff::Timestamp::now().display_with_offset(pacific)).into();
        for field in ["fingerprint", "labelFingerprint"].into_iter().filter(|field| !properties[field].is_null()) {
            fields[field] = format!("{number:08}").into();
        }
        for (field, scope) in [("zone", "/zones/"), ("region", "/regions/")] {
            if collection.contains(scope) && !properties[field].is_null() {
                fields[field] = parent_of(collection).into();
            }
        }
        let ip = json!(format!("127.3.{}.{}", number / 256, number % 256));
        if collection.ends_with("/addresses") && fields["address"].is_null() {
            fields["address"] = ip.clone();
        }
        let mut links = self.links_of(&mut fields)?;
        if collection.ends_with("/forwardingRules") {
            let is_named = |(path, each): &(&String, &Stored)| {
                path.contains("/addresses/")
                    && (path_of(&fields["IPAddress"]) == *path || fields["IPAddress"] == each.fields["address"])
            };
            let address = self.resources.iter().find(is_named);
            links.extend(address.map(|(path, _)| path.clone()));
            fields["IPAddress"] =
                address.map(|(_, each)| &each.fields["address"]).or(fields.get("IPAddress")).unwrap_or(&ip).clone();
        }
        self.checker.value(&path, &method["request"], &fields, None);
        self.resources.insert(path.clone(), Stored { fields, links, members: BTreeSet::new() });
        Ok(path)
    }

    /// Replaces the given fields. One that has a fingerprint must send it.
    pub(super) fn patch(&mut self, path: &str, patch: &Value, fingerprint: &str) -> Result<(), Failure> {
        let mut fields = self.resources.get(path).ok_or(NOT_FOUND)?.fields.clone();
        if fields[fingerprint] != patch[fingerprint] {
            return Err((412, "CONDITION_NOT_MET"));
        }
        fields.as_object_mut().unwrap().extend(patch.as_object().unwrap().clone());
        if !patch[fingerprint].is_null() {
            fields[fingerprint] = format!("{:08}", self.next_number()).into();
        }
        let (links, stored) = (self.links_of(&mut fields)?, self.resources.get_mut(path).unwrap());
        (stored.fields, stored.links) = (fields, links);
        Ok(())
    }

    pub(super) fn set_member(&mut self, group: &str, instance: &str, is_member: bool) -> Result<(), Failure> {
        let instance = self.resolve(&format!("{}/instances/{instance}", parent_of(parent_of(group))))?;
        let members = &mut self.resources.get_mut(group).ok_or(NOT_FOUND)?.members;
        let has_changed = if is_member { members.insert(instance) } else { members.remove(&instance) };
        if has_changed { Ok(()) } else { Err((400, "INVALID_FIELD_VALUE")) }
    }

    pub(super) fn delete(&mut self, path: &str) -> Result<(), Failure> {
        if self.users(path).next().is_some() {
            return Err((400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"));
        }
        self.resources.remove(path).map(drop).ok_or(NOT_FOUND)
    }
}
