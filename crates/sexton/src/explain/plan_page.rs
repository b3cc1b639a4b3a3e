//! A plan as text and as Markdown. Both open with what matters most, and fold long lists.

use std::collections::BTreeMap;
use std::fmt::Write;

use sexton_explain::ObjectRef;
use sexton_explain::plan::{Entry, Report, Rule, Storage};
use sexton_runtime::printable;

use super::output::{ALARM, FAINT, PLAIN, Page};

/// A longer list shows only the first few of each kind.
const MAX_UNFOLDED: usize = 40;
const SHOWN_WHEN_FOLDED: usize = 5;

/// Even so, a list ends here, because a comment on a pull request has a limit.
const MAX_LINES: usize = 100;

struct Section {
    title: String,
    is_alarming: bool,
    /// Each is an object and a remark on it, or a remark alone.
    lines: Vec<(String, String)>,
}

impl Section {
    fn new<'a>(
        title: &str,
        is_alarming: bool,
        rows: impl IntoIterator<Item = (&'a ObjectRef, String)>,
    ) -> Option<Self> {
        let (rows, mut counts, mut lines) =
            (Vec::from_iter(rows), BTreeMap::<String, (usize, usize)>::new(), Vec::new());
        for (object, remark) in &rows {
            let (shown, folded) = counts.entry(object.kind_name()).or_default();
            if rows.len() <= MAX_UNFOLDED || (*shown < SHOWN_WHEN_FOLDED && lines.len() < MAX_LINES) {
                lines.push((object.to_string(), remark.clone()));
                *shown += 1;
            } else {
                *folded += 1;
            }
        }
        let folded = counts.into_iter().filter(|(_, (_, folded))| *folded > 0);
        lines.extend(folded.map(|(kind, (_, folded))| {
            (String::new(), format!("… and {folded} more of kind {kind} (-o json lists them)"))
        }));
        (!rows.is_empty()).then(|| Self { title: format!("{title} ({})", rows.len()), is_alarming, lines })
    }

    /// `relation` joins an entry to its owners.
    fn of_entries(title: &str, entries: &[Entry], relation: &str) -> Option<Self> {
        let remark = |Entry { finalizers, owners, .. }: &Entry| match (&finalizers[..], &owners[..]) {
            ([], []) => String::new(),
            ([], owners) => format!("{relation} {}", Vec::from_iter(owners.iter().map(ToString::to_string)).join(", ")),
            (finalizers, _) => format!("after waiting for {}", finalizers.join(", ")),
        };
        Self::new(title, false, entries.iter().map(|entry| (&entry.object, remark(entry))))
    }
}

fn sections(report: &Report) -> impl Iterator<Item = Section> {
    let data = |is_safe: bool| {
        let chosen = report.storage.iter().filter(move |each| (each.data_goes == Some(false)) == is_safe);
        chosen.map(|Storage { object, message, .. }| (object, message.clone()))
    };
    let protected = report.violations.iter().filter(|each| each.rule == Rule::Protected).filter_map(|each| {
        let (object, above) = each.path.split_last()?;
        let way = Vec::from_iter(above.iter().map(ToString::to_string)).join(" > ");
        Some((object, if above.is_empty() { way } else { format!("reached through {way}") }))
    });
    let sections = [
        Section::new("Data that goes", true, data(false)),
        Section::new("Protected", true, protected),
        Section::new("Breaks", true, report.breaks.iter().map(|each| (&each.object, each.message.clone()))),
        Section::new(
            "Refused by the API server",
            true,
            report.refused.iter().map(|each| (&each.object, each.message.clone())),
        ),
        Section::of_entries("Deleted", &report.deleted, ""),
        Section::of_entries("Orphaned", &report.orphaned, ""),
        Section::of_entries("Kept by another owner", &report.surviving, "owned by"),
        Section::of_entries("Kept, because an owner cannot be looked up", &report.undecided, "names"),
        Section::of_entries("Stuck in deletion, waiting for those", &report.stuck, ""),
        Section::new("Data that stays", false, data(true)),
    ];
    sections.into_iter().flatten()
}

fn headline(report: &Report) -> String {
    match (report.deleted.len(), if report.unreadable.is_empty() { "" } else { "at least " }) {
        (0, "") => "This deletes nothing".into(),
        (1, bound) => format!("This deletes {bound}1 object"),
        (count, bound) => format!("This deletes {bound}{count} objects"),
    }
}

pub(super) fn show(report: &Report, page: &mut Page) {
    page.unreadable(&report.unreadable);
    let by_kind = Vec::from_iter(report.summary.iter().map(|each| format!("{} {}", each.count, each.kind))).join(", ");
    page.heading(&format!("{}{}{by_kind}.", headline(report), if by_kind.is_empty() { "" } else { ": " }));
    for Section { title, is_alarming, lines } in sections(report) {
        page.heading(&format!("{title}:"));
        for (object, remark) in lines {
            let gap = if object.is_empty() || remark.is_empty() { "" } else { "  " };
            let (strong, faint) = if is_alarming { (ALARM, PLAIN) } else { (PLAIN, FAINT) };
            page.line(&[(strong, &format!("  {object}{gap}")), (faint, &remark)]);
        }
    }
}

pub(super) fn markdown(report: &Report) -> String {
    let mut text = String::new();
    if !report.unreadable.is_empty() {
        let kinds = Vec::from_iter(report.unreadable.iter().map(|each| &*each.what)).join(", ");
        _ = writeln!(text, "> **This answer is partial.** These could not be read: {}\n", code(&kinds));
    }
    _ = writeln!(text, "### {}", headline(report));
    if !report.summary.is_empty() {
        text += "\n| Kind | Deleted |\n|---|--:|\n";
        report
            .summary
            .iter()
            .for_each(|each| _ = writeln!(text, "| {} | {} |", code(&each.kind).replace('|', "\\|"), each.count));
    }
    for Section { title, is_alarming, lines } in sections(report) {
        let entry = |(object, remark): &(String, String)| {
            Vec::from_iter([object, remark].into_iter().filter(|part| !part.is_empty()).map(|part| code(part)))
                .join(": ")
        };
        let list = String::from_iter(lines.iter().map(|line| format!("- {}\n", entry(line))));
        _ = match is_alarming {
            true => write!(text, "\n**{title}**\n\n{list}"),
            false => write!(text, "\n<details><summary>{title}</summary>\n\n{list}\n</details>\n"),
        };
    }
    text
}

/// Text from a cluster goes into a code span, where it can make no link, no mention and no markup.
fn code(text: &str) -> String {
    let text = printable(text);
    match text.split(|character| character != '`').map(str::len).max().unwrap_or(0) {
        0 => format!("`{text}`"),
        longest => format!("{fence} {text} {fence}", fence = "`".repeat(longest + 1)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_code_span() {
        assert_eq!(["@a <b>", "a``\n# b`"].map(super::code), ["`@a <b>`", "``` a``\\n# b` ```"]);
    }
}
