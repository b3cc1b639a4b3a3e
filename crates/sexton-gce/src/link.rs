//! The path of a resource. Replies link to `www.googleapis.com` whichever host was asked, so a link's host and version
//! are dropped, and it is never followed as it is.

use std::fmt;

/// `projects/PROJECT/SCOPE/COLLECTION/NAME`, where the scope is `global`, `regions/REGION` or `zones/ZONE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link(String);

/// Whether the text can stand in a URL's path, or in a command, as it is.
pub(crate) fn is_segment(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

impl Link {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let path = if text.starts_with("https://") { &text[text.find("/projects/")? + 1..] } else { text };
        let segments: Vec<&str> = path.split('/').collect();
        let has_shape =
            matches!(segments[..], ["projects", _, "global", _, _] | ["projects", _, "regions" | "zones", _, _, _]);
        (has_shape && segments.into_iter().all(is_segment)).then(|| Self(path.into()))
    }

    /// For parts that are known to be segments.
    pub(crate) fn new(project: &str, scope: &str, collection: &str, name: &str) -> Self {
        Self(format!("projects/{project}/{scope}/{collection}/{name}"))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn project(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }

    pub(crate) fn scope(&self) -> &str {
        self.0.splitn(3, '/').nth(2).and_then(|rest| rest.rsplitn(3, '/').nth(2)).unwrap_or_default()
    }

    /// The name of its zone or region.
    pub(crate) fn location(&self) -> &str {
        self.scope().rsplit('/').next().unwrap_or_default()
    }

    /// The path to which an insert is sent.
    pub(crate) fn parent(&self) -> &str {
        self.0.rsplit_once('/').unwrap_or_default().0
    }

    pub(crate) fn collection(&self) -> &str {
        self.0.rsplit('/').nth(1).unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// An instance as a Node's provider id names it: `PROJECT/ZONE/NAME`.
    pub(crate) fn server(&self) -> String {
        format!("{}/{}/{}", self.project(), self.location(), self.name())
    }

    pub(crate) fn of_server(server: &str) -> Option<Self> {
        let [project, zone, name] = Vec::from_iter(server.split('/'))[..] else { return None };
        Self::parse(&format!("projects/{project}/zones/{zone}/instances/{name}"))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_of_one_resource_is_a_link() {
        let table = [
            (
                "https://www.googleapis.com/compute/beta/projects/p/global/firewalls/a",
                Some(["p", "global", "firewalls", "a"]),
            ),
            ("projects/example.com:p/zones/z/disks/a", Some(["example.com:p", "zones/z", "disks", "a"])),
            ("https://www.googleapis.com/compute/v1/projects/p/zones/z", None),
            ("projects/p/global/firewalls/..", None),
            ("projects/p/global/firewalls/a?b", None),
            ("see projects/p/global/firewalls/a", None),
        ];
        for (text, expected) in table {
            let link = Link::parse(text);
            assert_eq!(
                link.as_ref().map(|it| [it.project(), it.scope(), it.collection(), it.name()]),
                expected,
                "{text}"
            );
        }
    }
}
