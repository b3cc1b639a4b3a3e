//! Puts a verdict into words, naming only what the caller may see.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use sexton_core::explain::Item;
use sexton_core::internal::{CONFIRM_ANNOTATION, Data, Doomed, PROTECT_LABEL, Prediction, Violation};
use sexton_core::{Name, Policy, Rule};
use sexton_runtime::{Call, Client, printable};

use super::review::Request;
use crate::kinds::NAMESPACES;
use crate::kubectl::Kubectl;
use crate::report::{KindNames, counted, listed};

/// How every refusal begins.
pub(crate) const REFUSAL_WORDS: &str = "sexton guard refuses to delete";

/// A cascade of more objects than this gets a warning, whatever the policy.
const LARGE_CASCADE: usize = 100;

/// The API server cuts longer warnings, once they have 4 KiB together.
const MAX_WARNING_CHARACTERS: usize = 256;

/// Of the objects that break one rule this many are named, and of the way to each this many at its end.
const MAX_NAMED: usize = 3;
const MAX_PATH_LENGTH: usize = 4;

/// An access review that takes longer counts as a no.
const ACCESS_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Verdict {
    pub(super) names: Arc<KindNames>,
    /// The target comes first in it.
    pub(super) prediction: Prediction,
    pub(super) violations: Vec<Violation>,
    pub(super) refuses: bool,
    pub(super) is_exempt: bool,
    pub(super) max_deleted: Option<usize>,
    /// If the graph may lack objects: the kinds that it is known to lack.
    pub(super) unread: Option<Vec<String>>,
}

#[derive(Default)]
pub(super) struct Answer {
    pub(super) refusal: Option<String>,
    pub(super) warnings: Vec<String>,
}

impl Answer {
    pub(super) fn into_review(self, uid: &str) -> String {
        let mut response = json!({ "uid": uid, "allowed": self.refusal.is_none() });
        if let Some(refusal) = self.refusal {
            response["status"] = json!({ "code": 403, "reason": "Forbidden", "message": printable(&refusal) });
        }
        let cut = |warning: &String| {
            printable(&format!("sexton: {warning}")).chars().take(MAX_WARNING_CHARACTERS).collect::<String>()
        };
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.iter().map(cut).collect();
        }
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }).to_string()
    }
}

pub(super) fn deserves_warning(prediction: &Prediction) -> bool {
    prediction.doomed.len() > LARGE_CASCADE || prediction.doomed.iter().any(|each| each.data != Data::Safe)
}

/// A kind as `plural.group`, in a namespace.
type Scope = (String, Name);

fn scope(each: &Doomed) -> Scope {
    (each.resource.to_string(), each.object.namespace.clone())
}

fn item(each: &Doomed) -> Item {
    Item::new(each.resource.clone(), each.object.clone())
}

impl Verdict {
    pub(super) async fn into_answer(mut self, request: &Request<'_>, client: Option<&Client>) -> Answer {
        let is_advised = request.is_dry_run() || !self.is_exempt;
        let enforced = self.violations.len();
        if is_advised && !self.violations.iter().any(|each| each.rule == Rule::DataLoss) {
            self.violations.extend(Policy::new([Rule::DataLoss], None).violations(&self.prediction));
        }
        let (mut answer, hidden) = (Answer::default(), self.hidden_from(request, client).await);
        if request.is_dry_run() || (is_advised && self.prediction.doomed.len() > LARGE_CASCADE) {
            answer.warnings.push(self.summary());
        }
        let (enforced, advisory) = self.violations.split_at(enforced);
        let describe = |violations: &[Violation]| {
            Vec::from_iter(violations.chunk_by(|a, b| a.rule == b.rule).flat_map(|same| self.describe(same, &hidden)))
        };
        if self.refuses {
            let target = self.names.of(&item(&self.prediction.doomed[0]));
            answer.refusal = Some(format!(
                "{REFUSAL_WORDS} {target}: {}. {}",
                describe(enforced).join("; "),
                self.way_past(&hidden)
            ));
        } else {
            answer.warnings.extend(describe(enforced));
        }
        answer.warnings.extend(describe(advisory));
        answer.warnings.extend(self.unread.filter(|_| is_advised).map(|kinds| match kinds.is_empty() {
            true => "the cluster has not been read yet, so this deletion was not checked in full".into(),
            false => {
                format!("this deletion was not checked in full, since these cannot be read now: {}", listed(kinds))
            }
        }));
        answer
    }

    /// The objects that a message about a violation names, with the one at risk last. The target is not among them.
    fn shown_path(&self, violation: &Violation) -> Vec<&Doomed> {
        let path = violation.at.map(|at| self.prediction.path_to(at)).unwrap_or_default();
        path[path.len().saturating_sub(MAX_PATH_LENGTH).max(1).min(path.len())..].to_vec()
    }

    /// Where the caller may not list the objects that would be named.
    async fn hidden_from(&self, request: &Request<'_>, client: Option<&Client>) -> BTreeSet<Scope> {
        let target = &self.prediction.doomed[0];
        let own = if NAMESPACES.is(&target.resource) { &target.object.name } else { &target.object.namespace };
        let named = self.violations.chunk_by(|a, b| a.rule == b.rule).flat_map(|same| same.iter().take(MAX_NAMED));
        let elsewhere =
            named.flat_map(|each| self.shown_path(each)).filter(|each| own.is_empty() || each.object.namespace != *own);
        let reviews = BTreeMap::from_iter(elsewhere.map(|each| (scope(each), each))).into_iter().map(
            |(scope, each)| async move {
                let Some(client) = client else { return Some(scope) };
                let review = request.user_info.access_review(&each.resource, &each.object.namespace).to_string();
                let call = Call::new("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews")
                    .body("application/json", review);
                let reply = tokio::time::timeout(ACCESS_TIMEOUT, client.send(call))
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .unwrap_or_default();
                (serde_json::from_slice::<Value>(&reply).unwrap_or_default()["status"]["allowed"] != true)
                    .then_some(scope)
            },
        );
        join_all(Vec::from_iter(reviews)).await.into_iter().flatten().collect()
    }

    fn summary(&self) -> String {
        let mut counts = BTreeMap::<_, (usize, &Doomed)>::new();
        self.prediction
            .doomed
            .iter()
            .for_each(|each| counts.entry((&each.resource.kind, &each.resource.group)).or_insert((0, each)).0 += 1);
        let mut counts = Vec::from_iter(counts.into_values());
        counts.sort_by_key(|(count, _)| Reverse(*count));
        let by_kind = listed(
            counts.into_iter().map(|(count, example)| format!("{count} {}", self.names.of(&item(example)).kind_name())),
        );
        format!("this deletes {} ({by_kind})", counted(self.prediction.doomed.len(), "object"))
    }

    /// A sentence for each of the first violations of one rule, and a count of the rest.
    fn describe(&self, violations: &[Violation], hidden: &BTreeSet<Scope>) -> Vec<String> {
        let (rule, size) = (violations[0].rule, self.prediction.doomed.len());
        let name = |each: &Doomed| self.names.of(&item(each)).to_string();
        let sentence = |violation: &Violation| {
            let (at_risk, mut path) = (&self.prediction.doomed[violation.at?], self.shown_path(violation));
            path.pop().is_none_or(|last| !hidden.contains(&scope(last))).then_some(())?;
            let way =
                Vec::from_iter(path.into_iter().filter(|each| !hidden.contains(&scope(each))).map(name)).join(" > ");
            let through = if way.is_empty() { way } else { format!(", through {way}") };
            Some(match rule {
                Rule::Protected if at_risk.object.marks.is_protected => {
                    format!("this deletes {}, which is protected{through}", name(at_risk))
                }
                Rule::Protected => format!("this deletes {}, whose volume is protected{through}", name(at_risk)),
                _ => format!("this destroys the data of {}{through}", name(at_risk)),
            })
        };
        let mut sentences = Vec::from_iter(violations.iter().take(MAX_NAMED).filter_map(sentence));
        let (rest, more) = (violations.len() - sentences.len(), if sentences.is_empty() { "" } else { "more " });
        sentences.extend((rest > 0).then(|| match rule {
            Rule::Protected => format!("this deletes {}", counted(rest, &format!("{more}protected object"))),
            Rule::DataLoss => format!("this destroys the data of {}", counted(rest, &format!("{more}volume"))),
            Rule::MaxDeleted => {
                format!("this deletes {size} objects, and the limit is {}", self.max_deleted.unwrap_or(0))
            }
            Rule::Stuck => "this deletion would not finish".into(),
            _ => "not all that this deletion reaches can be read".into(),
        }));
        sentences
    }

    /// The command that lets the deletion through, or that is the first step to it.
    fn way_past(&self, hidden: &BTreeSet<Scope>) -> String {
        let (kubectl, target, first) = (Kubectl::default(), &self.prediction.doomed[0], &self.violations[0]);
        match first.at.map(|at| &self.prediction.doomed[at]).filter(|_| first.rule == Rule::Protected) {
            None => format!(
                "If you mean it, confirm it first: {}",
                kubectl.annotate(&item(target), CONFIRM_ANNOTATION, &target.object.uid)
            ),
            Some(each) if first.at != Some(0) && hidden.contains(&scope(each)) => {
                format!("Someone who may see it has to take the label {PROTECT_LABEL} off first")
            }
            Some(each) => {
                let volume = each
                    .protector()
                    .filter(|_| !each.object.marks.is_protected)
                    .map(|volume| format!("persistentvolumes/{}", volume.name));
                let of_volume = |volume: String| kubectl.command("", &["label", &volume, &format!("{PROTECT_LABEL}-")]);
                format!(
                    "If you mean it, take the label off first: {}",
                    volume.map_or_else(|| kubectl.unprotect(&item(each)), of_volume)
                )
            }
        }
    }
}
