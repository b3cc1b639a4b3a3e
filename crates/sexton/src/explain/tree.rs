//! `sexton tree`.

use std::process::ExitCode;

use anyhow::Result;
use sexton_explain::tree::{Direction, Edge, Node, Report, State};
use sexton_runtime::{Tasks, printable};

use super::args::{SourceArgs, TargetArgs};
use super::drawing;
use super::output::{FAINT, Format, PLAIN, Page, note, print, tree_indents};
use super::progress::with_progress;

/// A longer run of similar siblings is folded, and only its first few are shown.
const MAX_UNFOLDED: usize = 8;
const SHOWN_WHEN_FOLDED: usize = 3;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
    Dot,
    Mermaid,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// Show the way up, through its owners
    #[arg(long)]
    owners: bool,

    /// Do not fold long runs of siblings in text
    #[arg(long)]
    all: bool,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    source: SourceArgs,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let target = args.target.parse(&args.source)?;
    let direction = if args.owners { Direction::Owners } else { Direction::Dependents };
    let explainer = args.source.open(tasks).await?;
    let report = with_progress(&explainer, explainer.tree(&target, direction)).await?;
    let print_as = |format: Format| format.print(&report, |page| show(&report, args, page));
    let print_drawing = |drawing: String| {
        report.unreadable.iter().for_each(|each| note(&format!("could not read {}\n", printable(&each.what))));
        print(&drawing)
    };
    match args.output {
        Output::Text => print_as(Format::Text),
        Output::Json => print_as(Format::Json),
        Output::Yaml => print_as(Format::Yaml),
        Output::Dot => print_drawing(drawing::dot(&report)),
        Output::Mermaid => print_drawing(drawing::mermaid(&report)),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// `None` for a live object, which needs no remark.
pub(super) fn describe(state: State) -> Option<&'static str> {
    match state {
        State::Live => None,
        State::Deleting => Some("being deleted"),
        State::Absent => Some("gone"),
        State::Unserved => Some("its kind is not served"),
        State::OutOfScope => Some("namespaced, so it cannot own this"),
        _ => Some("could not be read"),
    }
}

/// A step of the depth-first walk. Nodes are given by their positions in the report.
enum Step {
    Enter(usize),
    /// Takes a node off the path, once all below it is shown.
    Leave(usize),
    Fold {
        count: usize,
        similar_to: usize,
    },
}

struct Row {
    depth: usize,
    object: String,
    remark: String,
}

fn show(report: &Report, args: &Args, page: &mut Page) {
    let rows = rows(report, args);
    for (indent, row) in tree_indents(rows.iter().map(|row| row.depth)).iter().zip(&rows) {
        page.line(&[(FAINT, &indent.first_line), (PLAIN, &row.object), (FAINT, &row.remark)]);
    }
    page.unreadable(&report.unreadable);
}

fn rows(Report { nodes, edges, .. }: &Report, args: &Args) -> Vec<Row> {
    let mut children = vec![Vec::new(); nodes.len()];
    for Edge { owner, dependent, .. } in edges {
        if args.owners { children[*dependent].push(*owner) } else { children[*owner].push(*dependent) }
    }
    let (mut shown, mut on_path) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let (mut rows, mut stack) = (Vec::new(), vec![(0, Step::Enter(0))]);
    while let Some((depth, step)) = stack.pop() {
        match step {
            Step::Leave(node) => on_path[node] = false,
            Step::Fold { count, similar_to } => {
                let kind = nodes[similar_to].object.kind_name();
                let more = if children[similar_to].is_empty() { "" } else { ", with what they own" };
                let remark = format!("… and {count} more of kind {kind}{more} (--all shows them)");
                rows.push(Row { depth, object: String::new(), remark });
            }
            Step::Enter(node) => {
                let remarks = match (on_path[node], shown[node]) {
                    (true, _) => "a cycle".to_owned(),
                    (_, true) => "shared, and shown above".to_owned(),
                    _ => remarks(&nodes[node]),
                };
                let remark = if remarks.is_empty() { remarks } else { format!("  ({remarks})") };
                rows.push(Row { depth, object: nodes[node].object.to_string(), remark });
                if !std::mem::replace(&mut shown[node], true) {
                    on_path[node] = true;
                    stack.push((depth, Step::Leave(node)));
                    let steps =
                        fold(&children[node], nodes, &children, if args.all { usize::MAX } else { MAX_UNFOLDED });
                    stack.extend(steps.into_iter().rev().map(|step| (depth + 1, step)));
                }
            }
        }
    }
    rows
}

fn remarks(Node { state, finalizers, .. }: &Node) -> String {
    let finalizers = (!finalizers.is_empty()).then(|| format!("finalizers: {}", finalizers.join(", ")));
    describe(*state).into_iter().chain(finalizers.as_deref()).collect::<Vec<_>>().join("; ")
}

fn fold(siblings: &[usize], nodes: &[Node], children: &[Vec<usize>], max_unfolded: usize) -> Vec<Step> {
    let similarity = |node: &usize| (nodes[*node].object.kind_name(), nodes[*node].state, children[*node].is_empty());
    let mut steps = Vec::new();
    for run in siblings.chunk_by(|a, b| similarity(a) == similarity(b)) {
        let shown = if run.len() <= max_unfolded { run.len() } else { SHOWN_WHEN_FOLDED };
        steps.extend(run[..shown].iter().copied().map(Step::Enter));
        steps.extend((shown < run.len()).then(|| Step::Fold { count: run.len() - shown, similar_to: run[0] }));
    }
    steps
}
