//! Printing a report. All text from a cluster passes through here, where control characters are escaped.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;
use sexton_explain::Unreadable;
use sexton_runtime::printable;

pub(super) const PLAIN: Style = Style::new();
pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const ALARM: Style = AnsiColor::Red.on_default();
pub(super) const COMMAND: Style = AnsiColor::Cyan.on_default();

/// Deeper levels are not indented further, so that a long chain takes no more than linear space.
const MAX_INDENT: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    pub(super) fn print(self, report: &impl Serialize, as_text: impl FnOnce(&mut Page)) -> Result<()> {
        match self {
            Self::Text => {
                let mut page = Page::default();
                as_text(&mut page);
                print(&page.0)
            }
            Self::Json => print(&(escape_unicode(&serde_json::to_string_pretty(report)?) + "\n")),
            Self::Yaml => print(&to_yaml(&serde_json::to_value(report)?)?),
        }
    }
}

/// Colours are removed unless a terminal wants them. A closed pipe, as after `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

pub(super) fn note(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// Escapes DEL, the C1 controls and the marks that reorder text, which serializers leave alone and a terminal obeys.
/// JSON and YAML share this escape, within double quotes.
fn escape_unicode(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character >= '\u{7f}'
            && (printable(character.encode_utf8(&mut [0; 4])).starts_with('\\')
                || matches!(character, '\u{fffe}' | '\u{ffff}'))
        {
            _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn to_yaml(value: &Value) -> Result<String> {
    /// Puts each string in double quotes, the only style of YAML that has escapes.
    struct Quoted<'a>(&'a Value);

    impl Serialize for Quoted<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                Value::String(text) => DoubleQuoted(text).serialize(serializer),
                Value::Array(items) => serializer.collect_seq(items.iter().map(Quoted)),
                Value::Object(fields) => serializer.collect_map(fields.iter().map(|(key, field)| (key, Quoted(field)))),
                scalar => scalar.serialize(serializer),
            }
        }
    }

    Ok(escape_unicode(&serde_saphyr::to_string(&Quoted(value))?))
}

/// A report as text.
#[derive(Default)]
pub(super) struct Page(String);

impl Page {
    pub(super) fn line(&mut self, parts: &[(Style, &str)]) {
        for (style, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
            _ = write!(self.0, "{style}{}{style:#}", printable(part));
        }
        self.0.push('\n');
    }

    /// With a blank line before it, unless it comes first.
    pub(super) fn heading(&mut self, title: &str) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.line(&[(STRONG, title)]);
    }

    pub(super) fn younger_deletions(&mut self, count: usize) {
        if let Some(notice) = younger_deletions_notice(count) {
            self.line(&[(PLAIN, &notice)]);
        }
    }

    pub(super) fn unreadable(&mut self, unreadable: &[Unreadable]) {
        if !unreadable.is_empty() {
            self.heading("This answer is partial. These could not be read:");
        }
        // A user with few rights is refused dozens of kinds, and a dump lacks as many.
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        for each in unreadable {
            by_reason.entry(if each.forbidden { "forbidden" } else { &each.reason }).or_default().push(&each.what);
        }
        for (reason, kinds) in by_reason {
            match kinds[..] {
                [kind] if reason != "forbidden" => self.line(&[(ALARM, &format!("  {kind}: ")), (PLAIN, reason)]),
                _ => self.line(&[(ALARM, &format!("  {reason}: ")), (PLAIN, &kinds.join(", "))]),
            }
        }
    }
}

/// The lines that join one row of a tree to the others.
#[derive(Default)]
pub(super) struct Indent {
    pub(super) first_line: String,
    pub(super) further_lines: String,
}

/// Takes the depth of each row of a tree, in depth-first order.
pub(super) fn tree_indents(depths: impl DoubleEndedIterator<Item = usize>) -> Vec<Indent> {
    let mut sibling_follows: Vec<bool> = Vec::new();
    let stem = |follows: &bool| if *follows { "│  " } else { "   " };
    let indent = |depth: usize| {
        sibling_follows.resize(depth + 1, false);
        let trunk: String = sibling_follows[..depth].iter().skip(1).take(MAX_INDENT).map(stem).collect();
        let follows = std::mem::replace(&mut sibling_follows[depth], true);
        let branch = if follows { "├─ " } else { "└─ " };
        match depth {
            0 => Indent::default(),
            _ => Indent { first_line: format!("{trunk}{branch}"), further_lines: trunk + stem(&follows) },
        }
    };
    let mut indents: Vec<_> = depths.rev().map(indent).collect();
    indents.reverse();
    indents
}

pub(super) fn younger_deletions_notice(count: usize) -> Option<String> {
    (count > 0).then(|| format!("Younger deletions left out: {count}. Lower --older-than to see them."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_reads_back_as_it_was_and_cannot_drive_a_terminal() {
        let strings = [
            "no",
            "1e3",
            "",
            "x\n- y",
            "\u{1b}[2J\u{9b}\u{7f}",
            "a\u{202e}\u{2028}\u{ffff}",
            "\\\u{202e}'\"",
            &"a ".repeat(99),
        ];
        let value = json!({ "a": [{ "b": strings, "c": [] }], "d": { "e": 1, "f": null, "g": true } });
        let text = to_yaml(&value).unwrap();
        assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), value);
        assert!(text.lines().all(|line| printable(line) == line), "{text}");
    }

    #[test]
    fn branches_join_siblings() {
        let rows: Vec<String> =
            tree_indents([0, 1, 2, 2, 1, 2].into_iter()).into_iter().map(|each| each.first_line).collect();
        assert_eq!(rows, ["", "├─ ", "│  ├─ ", "│  └─ ", "└─ ", "   └─ "]);
    }
}
