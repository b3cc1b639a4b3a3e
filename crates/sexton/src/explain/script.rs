//! Fixes as a shell script.

use sexton_explain::Unreadable;
use sexton_explain::why::Fix;
use sexton_runtime::printable;

const HEADER: &str = "\
#!/usr/bin/env bash
# Read this before you run it. Each last resort is commented out, below a line that says what it gives up.
set -euo pipefail
";

/// Takes each cause's title and fixes. No text from a cluster can end its comment, because line breaks are escaped.
pub(super) fn of<'a>(causes: impl Iterator<Item = (String, &'a [Fix])>, unreadable: &[Unreadable]) -> String {
    let comment = |text: &str| format!("# {}\n", printable(text));
    let mut script = HEADER.to_owned();
    if !unreadable.is_empty() {
        let kinds = Vec::from_iter(unreadable.iter().map(|each| &*each.what)).join(", ");
        script += &comment(&format!("There may be more causes, since these could not be read: {kinds}"));
    }
    for (title, fixes) in causes {
        script += &format!("\n{}", comment(&title));
        for similar in fixes.chunk_by(|a, b| a.effect == b.effect) {
            let warning = if similar[0].last_resort { "LAST RESORT: " } else { "" };
            script += &comment(&format!("{warning}{}:", similar[0].effect));
            for fix in similar {
                // What only reads must not end the script, as it would once an earlier fix has let its object go.
                let (prefix, suffix) = match fix {
                    _ if fix.last_resort => ("# ", ""),
                    _ if fix.changes_something() => ("", ""),
                    _ => ("", " || true"),
                };
                script += &format!("{prefix}{}{suffix}\n", fix.command);
            }
        }
    }
    script
}
