//! Where each service is, by Keystone's catalog.

use std::collections::BTreeSet;

use reqwest::Url;
use serde::Deserialize;

use super::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Service {
    Neutron,
    Octavia,
    Cinder,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    url: String,
}

/// Appends `version` unless the path has one of the `known`. Catalogs and users give URLs both ways.
pub(super) fn versioned(url: &str, version: &str, known: &[&str]) -> Result<Url, String> {
    let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = parsed.ok_or("it is not a URL that begins with http:// or https://")?;
    let has_version = url.path().split('/').any(|segment| segment == version || known.contains(&segment));
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend((!has_version).then_some(version));
    }
    Ok(url)
}

impl Service {
    /// Its types in a catalog, the best first.
    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Neutron => &["network"],
            Self::Octavia => &["load-balancer"],
            Self::Cinder => &["volumev3", "block-storage", "block-store"],
        }
    }

    /// `None` if the cloud does not have the service. If it has, but not where the configuration says, that is an error:
    /// an empty list would make everything that its resources use look unused.
    pub(super) fn locate(self, catalog: &[Entry], config: &Config) -> Result<Option<Url>, String> {
        let (setting, version, known): (_, _, &[&str]) = match self {
            Self::Neutron => ("network_endpoint_override", "v2.0", &[]),
            Self::Octavia => ("load_balancer_endpoint_override", "v2", &["v2.0"]),
            Self::Cinder => ("block_storage_endpoint_override", "v3", &[]),
        };
        let parse = |url| {
            versioned(url, version, known).map(Some).map_err(|why| format!("cannot use {self:?}'s endpoint: {why}"))
        };
        if let Some(url) = config.get(setting) {
            return parse(url);
        }
        let region = config.get("region_name");
        let interface = config.get("interface").unwrap_or("public").trim_end_matches("URL");
        for kind in self.types() {
            let endpoints = catalog.iter().filter(|entry| entry.r#type == *kind).flat_map(|entry| &entry.endpoints);
            let in_region: Vec<_> =
                endpoints.filter(|each| region.is_none() || each.region_id.as_deref() == region).collect();
            let urls: BTreeSet<&str> =
                in_region.iter().filter(|each| each.interface == interface).map(|each| &*each.url).collect();
            match Vec::from_iter(urls)[..] {
                [] if in_region.is_empty() => {}
                [] => return Err(format!("{self:?} has no endpoint for the interface {interface}")),
                [url] => return parse(url),
                _ => return Err(format!("{self:?} has several endpoints: set region_name or OS_REGION_NAME")),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_endpoint_is_chosen_only_if_there_is_one_choice() {
        let endpoint = |region: &str, url: &str| json!({"interface": "public", "region_id": region, "url": url});
        let catalog: Vec<Entry> = serde_json::from_value(json!([
            {"type": "network", "endpoints": [endpoint("one", "http://one/"), endpoint("two", "http://two/net/v2.0")]},
            {"type": "volumev3", "endpoints": [endpoint("one", "http://one/v3/project")]},
        ]))
        .unwrap();
        let table = [
            (Service::Neutron, "OS_REGION_NAME", "one", "http://one/v2.0"),
            (Service::Neutron, "OS_REGION_NAME", "two", "http://two/net/v2.0"),
            (Service::Neutron, "OS_INTERFACE", "publicURL", "several endpoints"),
            (Service::Cinder, "OS_INTERFACE", "publicURL", "http://one/v3/project"),
            (Service::Cinder, "OS_INTERFACE", "internal", "no endpoint for the interface"),
            (Service::Octavia, "OS_REGION_NAME", "one", "none"),
            (Service::Octavia, "OS_LOAD_BALANCER_ENDPOINT_OVERRIDE", "http://own", "http://own/v2"),
        ];
        for (service, key, value, expected) in table {
            let config =
                Config::load(None, &|name| [key, "OS_AUTH_URL"].contains(&name).then(|| value.into())).unwrap();
            let found = service.locate(&catalog, &config).map(|url| url.map_or("none".into(), String::from));
            assert!(found.as_ref().map_or_else(|why| why.contains(expected), |url| url == expected), "{found:?}");
        }
    }
}
