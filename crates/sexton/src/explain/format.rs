//! Output. All text from a cluster passes through here, and leaves as text.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use sexton_runtime::printable;

/// Deeper levels are not indented further, so that a long chain takes no more than linear space.
const DEEPEST_INDENT: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    pub(super) fn emit(self, report: &impl Serialize, as_text: impl FnOnce(&mut Page)) -> Result<()> {
        let mut page = Page { text: String::new(), coloured: wants_colour() };
        match self {
            Self::Text => as_text(&mut page),
            Self::Json => page.text = escape_unicode(&serde_json::to_string_pretty(report)?) + "\n",
            Self::Yaml => yaml(&serde_json::to_value(report)?, 0, false, &mut page.text),
        }
        print(&page.text)
    }
}

fn wants_colour() -> bool {
    let dumb = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
    io::stdout().is_terminal() && !dumb && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A reader that has gone, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

pub(super) fn note(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// JSON leaves DEL, the C1 controls and the marks that reorder text as they are, and a terminal obeys them.
fn escape_unicode(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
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

/// Every string is quoted as in JSON, so none can pass for a number, a boolean or more YAML.
fn yaml(value: &Value, depth: usize, mut after_dash: bool, text: &mut String) {
    let entries: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (format!("{key}:"), field)).collect(),
        _ => Vec::new(),
    };
    for (lead, entry) in entries {
        let indent = if std::mem::take(&mut after_dash) { 0 } else { 2 * depth };
        _ = write!(text, "{:indent$}{lead}", "");
        if entry.as_array().is_some_and(|items| !items.is_empty())
            || entry.as_object().is_some_and(|fields| !fields.is_empty())
        {
            text.push(if lead == "-" { ' ' } else { '\n' });
            yaml(entry, depth + 1, lead == "-", text);
        } else {
            _ = writeln!(text, " {}", escape_unicode(&entry.to_string()));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Style {
    Plain,
    Strong,
    Faint,
    Alarm,
    Command,
}

pub(super) struct Page {
    text: String,
    coloured: bool,
}

impl Page {
    pub(super) fn line(&mut self, parts: &[(Style, &str)]) {
        for (style, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
            let code = match style {
                Style::Plain => None,
                Style::Strong => Some(1),
                Style::Faint => Some(2),
                Style::Alarm => Some(31),
                Style::Command => Some(36),
            };
            _ = match code.filter(|_| self.coloured) {
                Some(code) => write!(self.text, "\x1b[{code}m{}\x1b[0m", printable(part)),
                None => write!(self.text, "{}", printable(part)),
            };
        }
        self.text.push('\n');
    }

    /// With a blank line before it, unless it comes first.
    pub(super) fn heading(&mut self, title: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(&[(Style::Strong, title)]);
    }
}

/// For the rows of a tree in depth-first order, given their depths: what goes before each row, and before further
/// lines under it.
pub(super) fn branches(depths: &[usize]) -> Vec<(String, String)> {
    let mut sibling_follows: Vec<bool> = Vec::new();
    let branch = |depth: &usize| {
        sibling_follows.resize(depth + 1, false);
        let stem = |follows: &bool| if *follows { "│  " } else { "   " };
        let trunk: String = sibling_follows[..*depth].iter().skip(1).take(DEEPEST_INDENT).map(stem).collect();
        match (depth, std::mem::replace(&mut sibling_follows[*depth], true)) {
            (0, _) => (String::new(), String::new()),
            (_, true) => (format!("{trunk}├─ "), format!("{trunk}│  ")),
            (_, false) => (format!("{trunk}└─ "), format!("{trunk}   ")),
        }
    };
    let mut branches: Vec<_> = depths.iter().rev().map(branch).collect();
    branches.reverse();
    branches
}

/// As kubectl shows an age.
pub(super) fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_keeps_strings_as_strings() {
        let mut text = String::new();
        yaml(&json!({ "a": [{ "b": "no", "c": [] }, "x\n- \u{9b}"], "d": { "e": 1 } }), 0, false, &mut text);
        assert_eq!(text, "a:\n  - b: \"no\"\n    c: []\n  - \"x\\n- \\u009b\"\nd:\n  e: 1\n");
    }

    #[test]
    fn branches_join_siblings() {
        let rows: Vec<String> = branches(&[0, 1, 2, 2, 1, 2]).into_iter().map(|(row, _)| row).collect();
        assert_eq!(rows, ["", "├─ ", "│  ├─ ", "│  └─ ", "└─ ", "   └─ "]);
    }
}
