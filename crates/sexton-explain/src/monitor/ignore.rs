//! Rules for what the monitor does not count.

use std::str::FromStr;

use crate::pattern;

/// A rule such as `namespace=ci-*,finalizer=example.com/slow`. It ignores what fits all of its parts.
///
/// The keys are `namespace`, `kind`, `name`, `cause`, `finalizer` and `problem`, with values as the metrics' labels have
/// them. `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ignore(Vec<(usize, String)>);

/// The text is no [`Ignore`] rule.
#[derive(Debug, thiserror::Error)]
#[error("\"{0}\" is not KEY=PATTERN with one of the keys {keys}", keys = KEYS.join(", "))]
pub struct InvalidIgnore(String);

const KEYS: [&str; 6] = ["namespace", "kind", "name", "cause", "finalizer", "problem"];

/// A stuck object or a finding. What it does not have is empty, and fits no pattern.
#[derive(Default)]
pub(super) struct Subject<'a> {
    pub(super) namespace: &'a str,
    pub(super) kind: &'a str,
    pub(super) name: &'a str,
    pub(super) cause: &'a str,
    pub(super) finalizer: &'a str,
    pub(super) problem: &'a str,
}

impl FromStr for Ignore {
    type Err = InvalidIgnore;

    fn from_str(rule: &str) -> Result<Self, InvalidIgnore> {
        let parse = |part: &str| {
            let (key, pattern) = part.split_once('=').filter(|(_, pattern)| !pattern.trim().is_empty())?;
            Some((KEYS.iter().position(|each| *each == key.trim())?, pattern.trim().to_owned()))
        };
        rule.split(',')
            .map(|part| parse(part).ok_or_else(|| InvalidIgnore(part.into())))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Ignore {
    pub(super) fn matches(&self, &Subject { namespace, kind, name, cause, finalizer, problem }: &Subject) -> bool {
        let values = [namespace, kind, name, cause, finalizer, problem];
        self.0.iter().all(|(key, pattern)| !values[*key].is_empty() && pattern::matches(pattern, values[*key]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_ignores_what_fits_all_of_its_parts() {
        let subject = Subject { namespace: "ci-1", kind: "pods", finalizer: "a.test/b", ..Subject::default() };
        let table = [
            ("namespace=ci-*", Some(true)),
            ("namespace=ci-*, finalizer = a.test/b", Some(true)),
            ("namespace=ci-*,kind=secrets", Some(false)),
            ("problem=*", Some(false)),
            ("namespace=", None),
            ("team=a", None),
            ("ci-1", None),
        ];
        for (rule, expected) in table {
            assert_eq!(rule.parse::<Ignore>().ok().map(|rule| rule.matches(&subject)), expected, "{rule}");
        }
    }
}
