//! Label selectors, as kubectl's `-l` spells them and as objects hold them.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::Error;
use crate::json::{items, text};

/// A label selector. Parse it from kubectl's spelling, such as `app=web,tier in (a,b),!canary`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Value);

impl Selector {
    pub(crate) fn is_empty(&self) -> bool {
        is_empty(&self.0)
    }

    pub(crate) fn selects(&self, object: &Value) -> bool {
        matches(&self.0, &object["metadata"]["labels"])
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(selector: &str) -> Result<Self, Error> {
        let mut is_in_set = false;
        let terms = selector.split(|character| {
            is_in_set = character == '(' || (is_in_set && character != ')');
            character == ',' && !is_in_set
        });
        let expressions: Option<Vec<Value>> = terms.filter(|_| !selector.trim().is_empty()).map(expression).collect();
        let expressions = expressions.ok_or_else(|| Error::InvalidSelector(selector.into()))?;
        Ok(Self(json!({ "matchExpressions": expressions })))
    }
}

fn expression(term: &str) -> Option<Value> {
    let is_word = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    let (is_negated, term) = term.trim().strip_prefix('!').map_or((false, term.trim()), |rest| (true, rest.trim()));
    let (key, rest) = term.split_at(term.find(|character| !is_word(character)).unwrap_or(term.len()));
    let rest = rest.trim();
    let set = |word: &str| rest.strip_prefix(word)?.trim().strip_prefix('(')?.strip_suffix(')');
    let (operator, values) = match () {
        () if rest.is_empty() => (if is_negated { "DoesNotExist" } else { "Exists" }, ""),
        () if is_negated => return None,
        () => (rest.strip_prefix("!=").or(set("notin")).map(|values| ("NotIn", values))).or(rest
            .strip_prefix("==")
            .or(rest.strip_prefix('='))
            .or(set("in"))
            .map(|values| ("In", values)))?,
    };
    let values: Vec<&str> = values.split(',').map(str::trim).collect();
    let is_valid = !key.is_empty() && values.iter().all(|value| value.chars().all(is_word));
    is_valid.then(|| json!({ "key": key, "operator": operator, "values": values }))
}

/// `selector` is a `metav1.LabelSelector`. Null selects everything.
pub(crate) fn matches(selector: &Value, labels: &Value) -> bool {
    has_all(labels, &selector["matchLabels"])
        && items(&selector["matchExpressions"]).all(|expression| {
            let label = &labels[text(&expression["key"])];
            let is_listed = items(&expression["values"]).any(|value| value == label);
            match text(&expression["operator"]) {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => !label.is_null(),
                _ => label.is_null(),
            }
        })
}

pub(crate) fn has_all(labels: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

pub(crate) fn is_empty(selector: &Value) -> bool {
    has_all(&Value::Null, &selector["matchLabels"]) && items(&selector["matchExpressions"]).len() == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let object = json!({"metadata": {"labels": {"app": "web", "example.com/tier": ""}}});
        let table = [
            ("", Some(true)),
            ("app=web", Some(true)),
            (" app == web , example.com/tier= ", Some(true)),
            ("app!=web", Some(false)),
            ("other!=web,!other,app", Some(true)),
            ("app in (db, web),app notin(db)", Some(true)),
            ("other in (web)", Some(false)),
            ("app=web,", None),
            ("app in web", None),
            ("!app=web", None),
            ("app=a b", None),
            ("=web", None),
        ];
        for (selector, expected) in table {
            assert_eq!(selector.parse::<Selector>().ok().map(|each| each.selects(&object)), expected, "{selector}");
        }
    }
}
