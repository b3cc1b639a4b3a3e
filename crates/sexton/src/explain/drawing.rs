//! A tree as a graph for Graphviz or Mermaid. Arrows go from owner to dependent; a bold one blocks a foreground deletion.

use std::fmt::Write;

use sexton_explain::tree::{Edge, Node, Report};
use sexton_runtime::printable;

use super::tree::describe;

fn label(Node { object, state, .. }: &Node) -> String {
    printable(&describe(*state).map_or(object.to_string(), |remark| format!("{object} ({remark})")))
}

/// Graphviz expands backslash sequences and HTML entities even within quotes.
fn dot_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('\\', r"\\").replace('"', "\\\"")
}

/// Mermaid reads HTML, Markdown and its own syntax within quotes, so all but plain characters go by number.
fn mermaid_text(text: &str) -> String {
    let escape = |each: char| {
        if each.is_alphanumeric() || " -./".contains(each) {
            each.to_string()
        } else {
            format!("#{};", u32::from(each))
        }
    };
    text.chars().map(escape).collect()
}

pub(super) fn dot(report: &Report) -> String {
    let mut text = "digraph owners {\n  rankdir=LR;\n  node [shape=box];\n".to_owned();
    for (position, node) in report.nodes.iter().enumerate() {
        _ = writeln!(text, "  n{position} [label=\"{}\"];", dot_text(&label(node)));
    }
    for Edge { owner, dependent, block_owner_deletion, .. } in &report.edges {
        _ = writeln!(text, "  n{owner} -> n{dependent}{};", if *block_owner_deletion { " [style=bold]" } else { "" });
    }
    text + "}\n"
}

pub(super) fn mermaid(report: &Report) -> String {
    let mut text = "flowchart LR\n".to_owned();
    for (position, node) in report.nodes.iter().enumerate() {
        _ = writeln!(text, "  n{position}[\"{}\"]", mermaid_text(&label(node)));
    }
    for Edge { owner, dependent, block_owner_deletion, .. } in &report.edges {
        _ = writeln!(text, "  n{owner} {} n{dependent}", if *block_owner_deletion { "==>" } else { "-->" });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(dot_text(r#"a\"]; &#10;\N"#), r#"a\\\"]; &amp;#10;\\N"#);
        assert_eq!(mermaid_text("a\"]<b>`#1;"), "a#34;#93;#60;b#62;#96;#35;1#59;");
    }
}
