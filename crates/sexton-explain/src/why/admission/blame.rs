//! Decides which of the hooks that see a write are at fault. The API server names only the first that objects, and only
//! by a name that need not be unique. A hook is a culprit only on evidence, because a culprit gets a last resort.

use sexton_core::Failure;
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;

use super::hooks::{Hook, Phase};
use crate::kinds::is_built_in;
use crate::source::{AdmissionCounts, Calls, DryRun};
use crate::why::backends::{Backend, Health};

/// A webhook's `timeoutSeconds` if it sets none.
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Denies,
    /// A webhook cannot be called, or a policy cannot be evaluated.
    Fails,
    Hangs,
    LacksParameters,
    /// It puts back what the write removes.
    Undoes,
    /// It changes a field that may not change, so the API server refuses the write.
    Invalidates,
    /// The API server counted a refusal by it, but did not say of which sort.
    AlsoRefuses,
}

pub(super) struct Culprit<'a> {
    pub(super) hook: &'a Hook,
    pub(super) fault: Fault,
    /// The API server's words, if they are about this hook.
    pub(super) said: Option<&'a str>,
}

#[derive(Default)]
pub(super) struct Verdict<'a> {
    pub(super) culprits: Vec<Culprit<'a>>,
    /// Those that may be at fault.
    pub(super) doubtful: Vec<&'a Hook>,
}

pub(super) struct Evidence<'a> {
    /// The hooks that see the write, in the order in which they run.
    pub(super) suspects: &'a [&'a Hook],
    pub(super) operation: &'a str,
    pub(super) counts: Option<&'a AdmissionCounts>,
}

/// Whether a refusal does not depend on who sends the write.
pub(crate) fn is_same_for_everyone(failure: &Failure) -> bool {
    fault_in(failure) != Fault::Denies
}

fn fault_in(failure: &Failure) -> Fault {
    let faults = [
        (FailureCause::WebhookTimeout, Fault::Hangs),
        (FailureCause::WebhookCall, Fault::Fails),
        (FailureCause::PolicyParameters, Fault::LacksParameters),
        (FailureCause::PolicyConfiguration, Fault::Fails),
    ];
    faults.into_iter().find(|(cause, _)| cause.explains(failure)).map_or(Fault::Denies, |(_, fault)| fault)
}

impl<'a> Evidence<'a> {
    pub(super) fn judge(&self, outcome: &'a DryRun, item: &Item) -> Verdict<'a> {
        let suspects = || self.suspects.iter().copied();
        let mutators = || suspects().filter(|hook| hook.is_mutating() && !is_down(hook) && !self.was_skipped(hook));
        match outcome {
            DryRun::Accepted => {
                Verdict { culprits: Vec::new(), doubtful: suspects().filter(|hook| !is_down(hook)).collect() }
            }
            DryRun::Unavailable => self.others(Vec::new(), |_| true),
            DryRun::Undone => only_one(mutators(), Fault::Undoes, None),
            DryRun::TimedOut(waited) => {
                let outlasts = |hook: &&Hook| {
                    hook.spec["timeoutSeconds"].as_u64().unwrap_or(DEFAULT_TIMEOUT_SECONDS) >= waited.as_secs()
                };
                let webhooks = || suspects().filter(|hook| hook.is_webhook());
                let verdict = only_one(webhooks().filter(outlasts), Fault::Hangs, None);
                // Several that fail open can also use up the time together.
                if verdict.culprits.is_empty() {
                    Verdict { doubtful: webhooks().collect(), ..verdict }
                } else {
                    verdict
                }
            }
            DryRun::Refused(failure) => match self.named_by(failure) {
                // A custom resource can also be invalid by its own schema.
                named if named.is_empty() && failure.status == Some(422) && !failure.is_from_admission() => {
                    if is_built_in(&item.resource.group) {
                        only_one(mutators(), Fault::Invalidates, Some(&failure.message))
                    } else {
                        Verdict { culprits: Vec::new(), doubtful: mutators().collect() }
                    }
                }
                named if named.is_empty() => Verdict {
                    culprits: Vec::new(),
                    doubtful: suspects().filter(|hook| hook.is_named_in(failure)).collect(),
                },
                named => self.behind(named),
            },
        }
    }

    /// The suspects that a refusal is about. Empty if namesakes cannot be told apart.
    pub(super) fn named_by(&self, failure: &'a Failure) -> Vec<Culprit<'a>> {
        let fault = fault_in(failure);
        let mut named: Vec<&Hook> = self.suspects.iter().copied().filter(|hook| hook.is_named_in(failure)).collect();
        let mut narrow = |fits: &dyn Fn(&Hook) -> bool| {
            if named.iter().any(|hook| fits(hook)) {
                named.retain(|hook| fits(hook));
            }
        };
        narrow(&|hook| hook.is_addressed_in(failure));
        narrow(&|hook| fault == Fault::Denies || hook.fails_closed());
        narrow(&|hook| fault != Fault::Denies || !is_down(hook));
        narrow(&|hook| self.calls(hook).is_some_and(|calls| calls.refused > 0));
        let are_all_at_fault = named.iter().all(|hook| {
            !hook.is_webhook()
                || (fault != Fault::Denies && hook.server() == named[0].server())
                || self.only_refused(hook)
        });
        if named.len() > 1 && !are_all_at_fault {
            return Vec::new();
        }
        named.into_iter().map(|hook| Culprit { hook, fault, said: Some(&failure.message) }).collect()
    }

    /// Adds to the culprits that a refusal names those that it hides.
    fn behind(&self, named: Vec<Culprit<'a>>) -> Verdict<'a> {
        let first = named[0].hook;
        // Mutating hooks run one by one, so those before the first have passed. The others run with their whole phase.
        let is_first = |hook: &&Hook| std::ptr::eq(*hook, first) || (hook.phase == first.phase && !hook.is_mutating());
        let suspects = &self.suspects[self.suspects.iter().position(is_first).unwrap_or(0)..];
        // The counts are another API server's, if they lack the refusal.
        let counts =
            self.counts.filter(|_| !first.is_webhook() || self.calls(first).is_some_and(|calls| calls.refused > 0));
        let evidence = Evidence { suspects, counts, ..*self };
        evidence.others(named, |hook| {
            match evidence.calls(hook).filter(|_| hook.phase == first.phase && !hook.is_mutating()) {
                // The refusals that namesakes share are explained by the first.
                Some(calls) => calls.refused > 0 && hook.name != first.name,
                // A Service with ready endpoints gives no reason for doubt. Of a URL, nothing is known.
                None => hook.backend.as_ref().is_some_and(|backend| backend.health == Health::Unknown),
            }
        })
    }

    /// Adds to `culprits` each other suspect against which there is evidence.
    fn others(&self, culprits: Vec<Culprit<'a>>, is_doubtful: impl Fn(&Hook) -> bool) -> Verdict<'a> {
        let is_unreachable =
            |culprit: &&Culprit| culprit.hook.is_webhook() && matches!(culprit.fault, Fault::Fails | Fault::Hangs);
        let dead_servers: Vec<(String, Fault)> =
            culprits.iter().filter(is_unreachable).map(|each| (each.hook.server(), each.fault)).collect();
        let mut verdict = Verdict { culprits, doubtful: Vec::new() };
        for &hook in self.suspects {
            if verdict.culprits.iter().any(|culprit| std::ptr::eq(culprit.hook, hook)) {
                continue;
            }
            let has_answered = self.calls(hook).is_some_and(|calls| calls.allowed > 0 && calls.refused == 0);
            let dead_server = dead_servers.iter().find(|(server, _)| hook.is_webhook() && *server == hook.server());
            let foreseen = match dead_server {
                _ if has_answered => None,
                _ if hook.lacks_parameters => Some(Fault::LacksParameters),
                _ if is_down(hook) => Some(Fault::Fails),
                dead_server => dead_server.map(|(_, fault)| *fault),
            };
            match foreseen {
                Some(_) if !hook.fails_closed() => {}
                Some(fault) if !hook.is_conditional() || self.only_refused(hook) => {
                    verdict.culprits.push(Culprit { hook, fault, said: None })
                }
                Some(_) => verdict.doubtful.push(hook),
                None if self.only_refused(hook) => {
                    verdict.culprits.push(Culprit { hook, fault: Fault::AlsoRefuses, said: None })
                }
                None => verdict.doubtful.extend(is_doubtful(hook).then_some(hook)),
            }
        }
        verdict
    }

    /// How often the API server called a hook while the dry runs were under way, for anyone's writes.
    fn calls(&self, hook: &Hook) -> Option<Calls> {
        match hook.phase {
            Phase::MutatingPolicy => None,
            Phase::ValidatingPolicy => Some(self.counts?.of_binding(&hook.holder.object.name)),
            _ => Some(self.counts?.of_webhook(&hook.name, hook.is_mutating(), self.operation)),
        }
    }

    fn only_refused(&self, hook: &Hook) -> bool {
        // Mutating namesakes share their counts, and the first that refuses keeps the rest from being called.
        !hook.is_mutating() && self.calls(hook).is_some_and(|calls| calls.refused > 0 && calls.allowed == 0)
    }

    fn was_skipped(&self, hook: &Hook) -> bool {
        let any_was_called =
            self.suspects.iter().any(|each| self.calls(each).is_some_and(|calls| calls != Calls::default()));
        any_was_called && self.calls(hook) == Some(Calls::default())
    }
}

fn is_down(hook: &Hook) -> bool {
    hook.backend.as_ref().is_some_and(Backend::is_down)
}

/// One of the candidates is at fault, which is known only if there is just one.
fn only_one<'a>(candidates: impl Iterator<Item = &'a Hook>, fault: Fault, said: Option<&'a str>) -> Verdict<'a> {
    match Vec::from_iter(candidates) {
        only if only.len() == 1 => {
            Verdict { culprits: vec![Culprit { hook: only[0], fault, said }], doubtful: Vec::new() }
        }
        doubtful => Verdict { culprits: Vec::new(), doubtful },
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    /// Hooks are `PHASE:NAME:HOST[:ignore]`, and counts `TYPE:NAME:REJECTED`. The verdict gives hosts, with `?` if doubtful.
    fn verdict(hooks: &str, outcome: &DryRun, counts: Option<&str>) -> String {
        let item = Item::new(Arc::default(), Arc::default());
        let hook = |text: &str| {
            let words: Vec<&str> = text.split(':').collect();
            let phase = if words[0] == "m" { Phase::MutatingWebhook } else { Phase::ValidatingWebhook };
            let policy = if words.len() > 3 { "Ignore" } else { "Fail" };
            let spec = json!({"clientConfig": {"url": format!("https://{}/", words[2])}, "failurePolicy": policy});
            Hook { backend: Some(Backend::unknown()), ..Hook::new(phase, words[1], item.clone(), &spec) }
        };
        let sample = |text: &str| {
            let [r#type, name, rejected] = text.split(':').collect::<Vec<_>>()[..] else { panic!("{text}") };
            format!(
                "apiserver_admission_webhook_request_total{{name=\"{name}\",operation=\"UPDATE\",rejected=\"{rejected}\",type=\"{type}\"}} 1\n"
            )
        };
        let (hooks, counts) = (
            Vec::from_iter(hooks.split(' ').map(hook)),
            counts.map(|text| AdmissionCounts::parse(&String::from_iter(text.split(' ').map(sample)))),
        );
        let evidence = Evidence { suspects: &Vec::from_iter(&hooks), operation: "UPDATE", counts: counts.as_ref() };
        let Verdict { culprits, doubtful } = evidence.judge(outcome, &item);
        let host = |hook: &Hook| hook.server().replace("https://", "");
        let names = culprits.iter().map(|each| host(each.hook)).chain(doubtful.iter().map(|hook| host(hook) + "?"));
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_hook_is_blamed_only_on_evidence() {
        let down = &DryRun::Refused(Failure::refused(
            500,
            r#"failed calling webhook "x": Post "https://a/?timeout=10s": refused"#,
        ));
        let denied = &DryRun::Refused(Failure::refused(400, r#"admission webhook "x" denied the request"#));
        let invalid = &DryRun::Refused(Failure::refused(422, "pod updates may not change fields"));
        let table = [
            ("v:x:a", down, None, "a"),
            ("m:x:b v:x:a", down, None, "a"),
            ("v:x:a v:x:ab", down, None, "a ab?"),
            ("m:x:a v:y:a v:z:b", down, None, "a a b?"),
            ("m:x:a v:y:a:ignore", down, None, "a"),
            ("m:w:b m:x:a m:y:c", down, None, "a c?"),
            ("v:x:a v:y:b v:z:c", down, Some("validating:x:true validating:y:true validating:z:false"), "a b"),
            ("v:x:a v:x:b", down, Some("validating:x:true"), "a b"),
            ("v:x:a v:x:b", down, Some("validating:x:true validating:x:false"), "a"),
            ("v:x:a v:y:b", down, Some("validating:x:true validating:y:true validating:y:false"), "a b?"),
            ("v:x:a v:y:b", down, Some("validating:y:true"), "a b?"),
            ("m:x:a v:x:b", denied, None, "a? b?"),
            ("m:x:a v:x:b", denied, Some("admit:x:false validating:x:true"), "b"),
            ("v:x:a v:x:b", denied, Some("validating:x:false validating:x:true"), "a? b?"),
            ("m:x:a v:y:b", &DryRun::Undone, None, "a"),
            ("m:x:a m:y:b", &DryRun::Undone, None, "a? b?"),
            ("m:x:a m:y:b", &DryRun::Undone, Some("admit:y:false"), "b"),
            ("m:x:a v:y:b", invalid, None, "a"),
            ("v:x:a", &DryRun::TimedOut(Duration::from_secs(5)), None, "a"),
            ("v:x:a", &DryRun::TimedOut(Duration::from_secs(30)), None, "a?"),
            ("v:x:a", &DryRun::Unavailable, None, "a?"),
        ];
        for (hooks, outcome, counts, expected) in table {
            assert_eq!(verdict(hooks, outcome, counts), expected, "{hooks} with {counts:?}");
        }
    }
}
