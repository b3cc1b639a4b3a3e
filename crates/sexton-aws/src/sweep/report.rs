//! Findings, as a table or as JSON. Tags are anybody's text, so all of it is made printable.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use sexton_runtime::printable;

use crate::decide::resource::Kind;
use crate::decide::verdict::{Finding, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    kind: Kind,
    id: String,
    owner: String,
    age_seconds: Option<u64>,
    verdict: Verdict,
    reason: String,
}

impl From<&Finding> for Row {
    fn from(Finding { resource, verdict, reason, age, .. }: &Finding) -> Self {
        Self {
            kind: resource.kind,
            id: printable(&resource.id),
            owner: printable(&resource.owner.as_ref().map(ToString::to_string).unwrap_or_default()),
            age_seconds: age.as_ref().map(Duration::as_secs),
            verdict: *verdict,
            reason: printable(reason),
        }
    }
}

pub(crate) fn print(findings: &[Finding], format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct Report {
        resources: Vec<Row>,
    }

    let resources: Vec<Row> = findings.iter().map(Row::from).collect();
    let text = match format {
        Format::Text => table(&resources),
        Format::Json => serde_json::to_string_pretty(&Report { resources })? + "\n",
    };
    match io::stdout().write_all(text.as_bytes()) {
        // A reader that has gone, as `head` does, is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the report"),
    }
}

fn table(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "Nothing has this cluster's marks.\n".into();
    }
    let cells = |Row { kind, id, owner, age_seconds, verdict, reason }: &Row| {
        // The end of an ARN is enough for the eye.
        let id = if id.starts_with("arn:") { id.split_once('/').map_or(&**id, |(_, end)| end) } else { id };
        [
            kind.to_string(),
            id.into(),
            owner.clone(),
            age_seconds.map_or("?".into(), age),
            verdict.to_string(),
            reason.clone(),
        ]
    };
    let heading = ["KIND", "ID", "OWNER", "AGE", "VERDICT", "REASON"].map(String::from);
    let lines: Vec<[String; 6]> = std::iter::once(heading).chain(rows.iter().map(cells)).collect();
    let widths: [usize; 6] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for line in &lines {
        let padded: Vec<String> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        _ = writeln!(text, "{}", padded.join("  ").trim_end());
    }
    let tally = [Verdict::Live, Verdict::Held, Verdict::Leaked, Verdict::Deleted, Verdict::Failed].map(|verdict| {
        let count = rows.iter().filter(|row| row.verdict == verdict).count();
        (count > 0).then(|| format!("{count} {verdict}"))
    });
    _ = writeln!(text, "\n{}.", tally.into_iter().flatten().collect::<Vec<_>>().join(", "));
    if rows.iter().any(|row| row.verdict == Verdict::Leaked) {
        text.push_str("--delete removes leaks; volumes need --delete-volumes too.\n");
    }
    text
}

fn age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
