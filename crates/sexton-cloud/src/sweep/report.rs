//! Prints findings as a table or as JSON. Anyone can write tags, so control characters are escaped.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use sexton_runtime::printable;

use crate::decide::resource::Role;
use crate::decide::verdict::{Finding, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    kind: String,
    id: String,
    owner: String,
    age_seconds: Option<u64>,
    verdict: String,
    reason: String,
}

impl From<&Finding> for Row {
    fn from(Finding { resource, verdict, reason, age, .. }: &Finding) -> Self {
        Self {
            kind: resource.kind.to_string(),
            id: printable(&resource.id),
            owner: printable(&resource.owners.first().map(ToString::to_string).unwrap_or_default()),
            age_seconds: age.as_ref().map(Duration::as_secs),
            verdict: verdict.to_string(),
            reason: printable(&match resource.needs_flag.filter(|_| *verdict == Verdict::Leaked) {
                Some(flag) => format!("{reason}; deleting it needs {flag}"),
                None => reason.clone(),
            }),
        }
    }
}

pub(crate) fn print(findings: &[Finding], format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct Report {
        resources: Vec<Row>,
    }

    let text = match format {
        Format::Text => table(findings),
        Format::Json => {
            serde_json::to_string_pretty(&Report { resources: findings.iter().map(Row::from).collect() })? + "\n"
        }
    };
    match io::stdout().write_all(text.as_bytes()) {
        // A reader that has gone, as `head` does, is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the report"),
    }
}

fn table(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "Nothing has this cluster's marks.\n".into();
    }
    let cells = |Row { kind, id, owner, age_seconds, verdict, reason }: Row| {
        // The end of an ARN is enough to recognise it.
        let id = id.split_once('/').filter(|_| id.starts_with("arn:")).map_or(&*id, |(_, end)| end);
        [kind, id.into(), owner, age_seconds.map_or("?".into(), age), verdict, reason]
    };
    let heading = ["KIND", "ID", "OWNER", "AGE", "VERDICT", "REASON"].map(String::from);
    let lines: Vec<[String; 6]> = std::iter::once(heading).chain(findings.iter().map(Row::from).map(cells)).collect();
    let widths: [usize; 6] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for line in &lines {
        let padded: Vec<String> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        _ = writeln!(text, "{}", padded.join("  ").trim_end());
    }
    let tally = [Verdict::Live, Verdict::Held, Verdict::Leaked, Verdict::Deleted, Verdict::Failed].map(|verdict| {
        let count = findings.iter().filter(|finding| finding.verdict == verdict).count();
        (count > 0).then(|| format!("{count} {verdict}"))
    });
    _ = writeln!(text, "\n{}.", tally.into_iter().flatten().collect::<Vec<_>>().join(", "));
    let leaks = findings.iter().filter(|finding| finding.verdict == Verdict::Leaked).map(|finding| &finding.resource);
    if leaks.clone().next().is_some() {
        let for_volumes = leaks.clone().any(|leak| leak.kind.role == Role::Volume).then_some("--delete-volumes");
        let flags: BTreeSet<&str> = leaks.filter_map(|leak| leak.needs_flag).chain(for_volumes).collect();
        let more = Vec::from_iter(flags).join(" and ");
        _ = writeln!(
            text,
            "--delete removes leaks{}.",
            if more.is_empty() { more } else { format!("; some need {more} too") }
        );
    }
    match findings.iter().filter(|finding| finding.resource.owners.is_empty()).count() {
        0 => {}
        count => {
            _ = writeln!(text, "No controller made {count} of these, so Sexton leaves them to you or your installer.")
        }
    }
    text
}

fn age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
