//! Finds what refuses, hangs or undoes the writes that deletions wait for.
//!
//! The search only collects questions. They are answered together: `hooks` reads the webhooks and policies, `matching`
//! says which of them see each write, `probes` sends the dry runs, `blame` decides who is at fault, and `remedies` says
//! so with the commands.

mod blame;
mod hooks;
mod matching;
mod probes;
mod remedies;

use std::collections::BTreeSet;

use sexton_core::Failure;
use sexton_core::explain::Item;

pub(crate) use self::blame::is_same_for_everyone;
use self::blame::{Evidence, Verdict};
use self::hooks::Hook;
use self::probes::Probe;
use super::apis::broken_conversion;
use super::cause_graph::Branch;
use super::search::{Search, Wait};
use super::{Cause, CauseKind};
use crate::guard::REFUSAL_WORDS;
use crate::kinds::NAMESPACES;
use crate::reader::{IncompleteKind, Reader};
use crate::report::listed;
use crate::source::{AdmissionCounts, DryRun, Write};

/// One of Kubernetes' own controllers, which should have sent a write by now.
#[derive(Clone, Copy)]
pub(super) struct Actor(pub(super) &'static str, pub(super) Wait);

pub(super) enum Question {
    /// What is in the way of these writes? If nothing is, the actor is late.
    Writes(Vec<(Item, Write)>, Option<Actor>),
    /// Who is behind the refusal that a controller quoted about this object?
    Quote(Item, Failure),
}

/// All that is known once the dry runs have ended.
struct Results {
    hooks: Vec<Hook>,
    probes: Vec<Probe>,
    counts: Option<AdmissionCounts>,
}

/// Sends a dry run of the deletion of each object that a webhook or a policy sees.
pub(crate) async fn try_deletions(reader: &mut Reader<'_>, items: Vec<&Item>) -> Vec<(Item, DryRun)> {
    let (hooks, writes) = (hooks::read(reader).await, items.into_iter().map(|item| (item.clone(), Write::Delete)));
    let mut probes = probes::prepare(reader, &hooks, writes.collect()).await;
    probes.retain(|probe| !probe.hooks.is_empty());
    probes::send(reader, &hooks, &mut probes).await;
    probes.into_iter().map(|probe| (probe.item, probe.outcome)).collect()
}

impl Search<'_> {
    pub(super) fn ask(&mut self, item: &Item, writes: impl IntoIterator<Item = Write>, actor: Option<Actor>) -> Branch {
        self.ask_all(writes.into_iter().map(|write| (item.clone(), write)).collect(), actor)
    }

    pub(super) fn ask_all(&mut self, writes: Vec<(Item, Write)>, actor: Option<Actor>) -> Branch {
        self.questions.push(Question::Writes(writes, actor));
        Branch::Pending(self.questions.len() - 1)
    }

    pub(super) fn ask_about(&mut self, item: &Item, refusal: Failure) -> Branch {
        self.questions.push(Question::Quote(item.clone(), refusal));
        Branch::Pending(self.questions.len() - 1)
    }

    /// The causes for each question, in the order of the questions.
    pub(super) async fn answer_questions(&mut self) -> Vec<Vec<Cause>> {
        let questions = std::mem::take(&mut self.questions);
        if questions.is_empty() {
            return Vec::new();
        }
        let writes = questions.iter().flat_map(|question| match question {
            Question::Writes(writes, _) => writes.as_slice(),
            Question::Quote(..) => &[],
        });
        let writes: Vec<(Item, Write)> = writes.cloned().collect();
        let mut hooks = hooks::read(&mut self.reader).await;
        let mut probes = probes::prepare(&mut self.reader, &hooks, writes).await;
        let counts = probes::send(&self.reader, &hooks, &mut probes).await;
        let suspects = probes.iter().filter(|probe| probe.outcome != DryRun::Accepted).flat_map(|probe| &probe.hooks);
        for position in BTreeSet::from_iter(suspects.copied()) {
            hooks[position].diagnose(&mut self.reader, self.kubectl).await;
        }
        for question in &questions {
            let Question::Quote(_, refusal) = question else { continue };
            for hook in hooks.iter_mut().filter(|hook| hook.is_named_in(refusal)) {
                hook.diagnose(&mut self.reader, self.kubectl).await;
            }
        }

        let results = Results { hooks, probes, counts };
        let (mut answers, mut rest) = (Vec::new(), results.probes.as_slice());
        for question in questions {
            answers.push(match question {
                Question::Writes(writes, actor) => {
                    let own = rest.split_off(..writes.len()).unwrap_or_default();
                    self.answer_writes(&results, own, actor).await
                }
                Question::Quote(item, refusal) => self.answer_quote(&results, &item, &refusal),
            });
        }
        answers
    }

    async fn answer_writes(&mut self, results: &Results, probes: &[Probe], actor: Option<Actor>) -> Vec<Cause> {
        let (mut causes, mut doubts) = (Vec::new(), Vec::new());
        for probe in probes {
            if let DryRun::Refused(failure) = &probe.outcome
                && failure.message.contains(REFUSAL_WORDS)
            {
                causes.push(self.refused_by_guard(&probe.item, failure).await);
                continue;
            }
            let suspects: Vec<&Hook> = probe.hooks.iter().map(|position| &results.hooks[*position]).collect();
            let evidence =
                Evidence { suspects: &suspects, operation: probe.write.operation(), counts: results.counts.as_ref() };
            let Verdict { culprits, doubtful } = evidence.judge(&probe.outcome, &probe.item);
            if culprits.is_empty()
                && let DryRun::Refused(failure) = &probe.outcome
            {
                causes.push(self.other_refusal(probe, failure).await);
            }
            causes.extend(culprits.iter().map(|culprit| self.culprit_cause(culprit, &probe.item, Some(&probe.write))));
            let why = match &probe.outcome {
                // A user's write can pass where a controller's does not.
                DryRun::Accepted if actor.is_none_or(|Actor(_, wait)| wait.is_explained) => continue,
                DryRun::Accepted => "accept a dry run from you, but may treat the controller otherwise",
                DryRun::Unavailable => "could not be tried with a dry run",
                DryRun::Undone => "include the one that undoes it",
                DryRun::TimedOut(_) => "include one that hangs",
                DryRun::Refused(_) => "may object too, which the first refusal hides",
            };
            if !doubtful.is_empty() && doubts.is_empty() {
                let names = listed(doubtful.iter().map(|hook| hook.description()));
                let cause = Cause::new(
                    CauseKind::PossibleWebhook,
                    format!("these match {}, and {why}: {names}", self.describe(&probe.item, Some(&probe.write))),
                );
                let is_only_lead = culprits.is_empty() && (actor.is_some() || probe.outcome != DryRun::Unavailable);
                doubts.push(if is_only_lead {
                    cause.root(format!("admission may be in the way: {names}"))
                } else {
                    cause
                });
            }
        }
        // One cause is enough for a webhook that refuses several of these writes.
        let mut titles = BTreeSet::new();
        causes.retain(|cause| titles.insert(cause.root.clone()));
        if let Some(actor) = actor.filter(|_| causes.is_empty()) {
            causes.extend(self.idle_controller(actor, !doubts.is_empty()).await);
        }
        causes.into_iter().chain(doubts).collect()
    }

    /// A refusal for which no webhook or policy was found.
    async fn other_refusal(&mut self, Probe { item, write, .. }: &Probe, failure: &Failure) -> Cause {
        let kind = IncompleteKind { resource: item.resource.clone(), failure: failure.clone() };
        if let Some(conversion) = broken_conversion(&mut self.reader, self.kubectl, &kind).await {
            return conversion;
        }
        if self.reader.resource(NAMESPACES).is_some_and(|kind| failure.proves_absent(&kind, &item.object.namespace)) {
            return self.namespace_gone(&item.object.namespace);
        }
        let (kind, subject) = remedies::name_in(failure).unwrap_or((CauseKind::Refused, "the API server".into()));
        Cause::new(kind, format!("{subject} refuses {}: {}", self.describe(item, Some(write)), failure.message))
            .root(format!("{subject} refuses writes of {}", item.resource))
            .inspect("Change what the message objects to", self.kubectl.on("get", item, &["-oyaml"]))
    }

    fn answer_quote(&self, results: &Results, item: &Item, refusal: &Failure) -> Vec<Cause> {
        let named = results.hooks.iter().enumerate().filter(|(_, hook)| hook.is_named_in(refusal));
        let mut named: Vec<(&Hook, Option<&Probe>)> = named
            .map(|(position, hook)| (hook, results.probes.iter().find(|probe| probe.hooks.contains(&position))))
            .collect();
        // Of namesakes, only one that sees an awaited write can be meant.
        if named.iter().any(|(_, probe)| probe.is_some()) {
            named.retain(|(_, probe)| probe.is_some());
        }
        let probe = named.iter().find_map(|(_, probe)| *probe);
        match probe.map(|probe| &probe.outcome) {
            // The answer to that write names it already.
            Some(DryRun::Refused(failure)) if named.iter().any(|(hook, _)| hook.is_named_in(failure)) => {
                return Vec::new();
            }
            // Its message has the way past, and the guard must stay on.
            _ if refusal.message.contains(REFUSAL_WORDS) => return Vec::new(),
            Some(DryRun::Accepted) if blame::is_same_for_everyone(refusal) => {
                let message = "that works again now, so the controller's next attempt should pass";
                return vec![
                    Cause::new(CauseKind::ControllerRuns, message)
                        .root("a controller has yet to retry after admission failed"),
                ];
            }
            _ => {}
        }
        let suspects: Vec<&Hook> = named.iter().map(|(hook, _)| *hook).collect();
        let evidence = Evidence { suspects: &suspects, operation: "", counts: None };
        let (item, write) = probe.map_or((item, None), |probe| (&probe.item, Some(&probe.write)));
        evidence.named_by(refusal).iter().map(|culprit| self.culprit_cause(culprit, item, write)).collect()
    }

    fn describe(&self, item: &Item, write: Option<&Write>) -> String {
        let name = self.name(item);
        match write {
            None => format!("a write of the controller of {name}"),
            Some(Write::Delete) => format!("the deletion of {name}"),
            Some(Write::DeleteNow) => format!("the last deletion of {name}"),
            Some(Write::UpdateStatus) => format!("updates of the status of {name}"),
            Some(Write::RemoveFinalizer(finalizer) | Write::Finalize(finalizer)) => {
                format!("the removal of {finalizer} from {name}")
            }
            Some(Write::RemoveOwners) => format!("the removal of an owner from {name}"),
        }
    }
}
