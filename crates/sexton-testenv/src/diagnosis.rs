//! What a cluster knows that may explain a failed test.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::Value;
use sexton_controllers::{Deletion, Journal};
use sexton_core::Reason;
use sexton_explain::{Explainer, why};
use sexton_runtime::internal::with_causes;
use sexton_runtime::{Client, Collection, Connection, Tasks, printable};
use tokio::time::timeout;

use crate::blocking::block_on;
use crate::json::{namespace, text};

/// A failed test must not hang on a cluster that has stopped answering.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
/// Of each section.
const MAX_ENTRIES: usize = 20;
const MAX_OBJECTS: usize = 5;

/// What was collected and why, what is stuck and why, and the latest warnings. Made by
/// [`Cluster::diagnose`](crate::Cluster::diagnose), to be displayed. Its text is for people, and may change.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// A title and its entries. An entry is a line, and the details below it.
    sections: Vec<(&'static str, Vec<Vec<String>>)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Cluster,
    /// A cluster in which nothing is being deleted, which saves reading every kind.
    SettledCluster,
    Namespace(&'a str),
}

impl Diagnosis {
    /// Whether there is nothing to say.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    pub(crate) async fn of(connection: Connection, journal: &Journal, scope: Scope<'_>) -> Self {
        let namespace = if let Scope::Namespace(name) = scope { name } else { "" };
        let tasks = Tasks::new();
        let client = Client::new(connection, &tasks).await.map_err(|error| with_causes(&error));
        let stuck = async {
            if matches!(scope, Scope::SettledCluster) {
                Ok(Vec::new())
            } else {
                stuck(client.clone()?, namespace).await
            }
        };
        let warnings = async { warnings(&client.clone()?, namespace).await };
        let (stuck, warnings) = tokio::join!(timeout(TIMEOUT, stuck), timeout(TIMEOUT, warnings));
        let [stuck, warnings] = [stuck, warnings].map(|outcome| {
            let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer in {TIMEOUT:?}")));
            outcome.unwrap_or_else(|error| vec![vec![format!("unknown: {error}")]])
        });
        let mut deletions = journal.deletions();
        deletions.retain(|each| namespace.is_empty() || each.namespace == namespace);
        let sections = [
            ("Collected, latest first", collected(&deletions)),
            ("Still being deleted", stuck),
            ("Warnings, latest first", warnings),
        ];
        Self { sections: sections.into_iter().filter(|(_, entries)| !entries.is_empty()).collect() }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, entries) in &self.sections {
            writeln!(formatter, "{title}:")?;
            for (index, line) in entries.iter().take(MAX_ENTRIES).flat_map(|entry| entry.iter().enumerate()) {
                writeln!(formatter, "  {}{}", if index == 0 { "" } else { "  " }, printable(line))?;
            }
            if entries.len() > MAX_ENTRIES {
                writeln!(formatter, "  and {} more", entries.len() - MAX_ENTRIES)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn print_if_panicking(config: kube::Config, journal: &Journal, scope: Scope<'_>) {
    if std::thread::panicking()
        && let Some(diagnosis) =
            block_on(Diagnosis::of(config.into(), journal, scope)).filter(|found| !found.is_empty())
    {
        // From this thread, so that the harness shows it with the test that failed.
        eprint!("What the cluster knows:\n{diagnosis}");
    }
}

fn in_namespace(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!(" in {namespace}") }
}

/// The content of a namespace is only counted: its going is no surprise.
fn collected(deletions: &[Deletion]) -> Vec<Vec<String>> {
    let (mut lines, mut emptied) = (Vec::new(), BTreeMap::<&str, usize>::new());
    for Deletion { resource, namespace, name, reason, owners } in deletions.iter().rev() {
        let object = format!("{resource}/{name}{}", in_namespace(namespace));
        match reason {
            Reason::OwnersGone | Reason::OwnerDeleting => lines.push(format!("{object}: {reason}: {owners}")),
            Reason::NamespaceDeleting | Reason::NamespaceGone => *emptied.entry(namespace).or_default() += 1,
            Reason::RecordSpent | Reason::NoKubelet => {}
            _ => lines.push(format!("{object}: {reason}")),
        }
    }
    lines.extend(emptied.iter().map(|(name, count)| format!("{count} in {name}: the namespace was deleted")));
    lines.into_iter().map(|line| vec![line]).collect()
}

async fn stuck(client: Client, namespace: &str) -> Result<Vec<Vec<String>>, String> {
    let mut options = why::Options::default();
    (options.namespace, options.older_than) = ((!namespace.is_empty()).then(|| namespace.into()), Duration::ZERO);
    let summary = async { Explainer::live(client, TIMEOUT / 2).await?.stuck(&options).await };
    let entry = |finding: why::Finding| {
        let names = Vec::from_iter(finding.objects.iter().take(MAX_OBJECTS).map(ToString::to_string)).join(", ");
        let more = finding.objects.len().checked_sub(MAX_OBJECTS).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        std::iter::once(format!("{names}{more}: {}", finding.message)).chain(finding.details).collect()
    };
    Ok(summary.await.map_err(|error| with_causes(&error))?.findings.into_iter().map(entry).collect())
}

async fn warnings(client: &Client, in_only: &str) -> Result<Vec<Vec<String>>, String> {
    let collection = Collection::new("", "v1", "events").in_namespace(in_only).with_fields("type=Warning");
    let mut events: Vec<Value> = Vec::new();
    client.list(&collection, |event| events.push(event)).await.map_err(|error| error.to_string())?;
    // Their times are in whole seconds, and not all Events have one.
    events.sort_by_key(|event| text(&event["metadata"]["resourceVersion"]).parse::<u64>().ok());
    let entry = |event: &Value| {
        let [kind, name] = ["kind", "name"].map(|field| text(&event["involvedObject"][field]));
        let place = if event["involvedObject"]["namespace"].is_null() { "" } else { namespace(event) };
        vec![format!("{kind}/{name}{}: {}: {}", in_namespace(place), text(&event["reason"]), text(&event["message"]))]
    };
    Ok(events.iter().rev().map(entry).collect())
}
