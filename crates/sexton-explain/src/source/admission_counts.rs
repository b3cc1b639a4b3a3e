//! The API server's own counts of admission's verdicts. A refusal names only the first webhook or policy that
//! objected; the counts before and after a dry run show the others.

use std::collections::BTreeMap;

const WEBHOOK_METRIC: &str = "apiserver_admission_webhook_request_total{";
const POLICY_METRIC: &str = "apiserver_validating_admission_policy_check_total{";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Calls {
    pub(crate) allowed: u64,
    pub(crate) refused: u64,
}

/// Webhooks of one name share their counts, whichever configuration they are in.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Webhook { name: String, is_mutating: bool, operation: String },
    Binding(String),
}

#[derive(Default)]
pub(crate) struct AdmissionCounts(BTreeMap<Key, Calls>);

impl AdmissionCounts {
    /// Reads the text of `/metrics`.
    pub(crate) fn parse(metrics: &str) -> Self {
        let mut counts = Self::default();
        for (key, is_refusal, count) in metrics.lines().filter_map(sample) {
            let Calls { allowed, refused } = counts.0.entry(key).or_default();
            let total = if is_refusal { refused } else { allowed };
            *total = total.saturating_add(count);
        }
        counts
    }

    pub(crate) fn since(mut self, earlier: &Self) -> Self {
        for (key, calls) in &mut self.0 {
            let Calls { allowed, refused } = earlier.0.get(key).copied().unwrap_or_default();
            *calls = Calls {
                allowed: calls.allowed.saturating_sub(allowed),
                refused: calls.refused.saturating_sub(refused),
            };
        }
        self
    }

    pub(crate) fn of_webhook(&self, name: &str, is_mutating: bool, operation: &str) -> Calls {
        let key = Key::Webhook { name: name.into(), is_mutating, operation: operation.into() };
        self.0.get(&key).copied().unwrap_or_default()
    }

    pub(crate) fn of_binding(&self, name: &str) -> Calls {
        self.0.get(&Key::Binding(name.into())).copied().unwrap_or_default()
    }
}

fn sample(line: &str) -> Option<(Key, bool, u64)> {
    let (labels, count) = line.strip_prefix(WEBHOOK_METRIC).or(line.strip_prefix(POLICY_METRIC))?.split_once("} ")?;
    // None of these labels' values can hold a comma or a quote.
    let label =
        |name: &str| labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'));
    let count = count.parse::<f64>().ok()? as u64;
    if let Some(binding) = label("policy_binding") {
        return Some((Key::Binding(binding.into()), label("enforcement_action")? == "deny", count));
    }
    let (name, operation) = (label("name")?.into(), label("operation")?.into());
    Some((
        Key::Webhook { name, is_mutating: label("type")? == "admit", operation },
        label("rejected")? == "true",
        count,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_counted_in_between_is_left() {
        let metrics = |refused: &str| {
            let webhook = r#"name="a.test",operation="UPDATE""#;
            AdmissionCounts::parse(&format!(
                "{WEBHOOK_METRIC}code=\"200\",{webhook},rejected=\"false\",type=\"validating\"}} 7\n\
                 {WEBHOOK_METRIC}code=\"503\",{webhook},rejected=\"true\",type=\"validating\"}} {refused}\n\
                 {POLICY_METRIC}enforcement_action=\"deny\",policy=\"p\",policy_binding=\"b\"}} {refused}\nother 1"
            ))
        };
        let counts = metrics("1.000002e+06").since(&metrics("1e+06"));
        assert_eq!(counts.of_webhook("a.test", false, "UPDATE"), Calls { allowed: 0, refused: 2 });
        assert_eq!(counts.of_webhook("a.test", true, "UPDATE"), Calls::default());
        assert_eq!(counts.of_binding("b").refused, 2);
    }
}
