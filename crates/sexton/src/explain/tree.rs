//! `sexton tree`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use sexton_core::Name;
use sexton_core::explain::{Item, Owner};
use sexton_runtime::Tasks;

use super::format::{Format, Page, Style, branches, note, print};
use super::reader::Reader;
use super::report::{Identity, Unreadable, show_unreadable};
use super::target::Target;
use super::{Access, drawing};

/// A longer run of like siblings is folded, and this many of it are shown.
const LONGEST_RUN: usize = 8;
const SHOWN_OF_RUN: usize = 3;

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
    target: Target,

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
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum State {
    Live,
    Deleting,
    Absent,
    Unknown,
    Unserved,
    OutOfScope,
}

impl State {
    pub(super) fn remark(self) -> &'static str {
        match self {
            Self::Live => "",
            Self::Deleting => "being deleted",
            Self::Absent => "gone",
            Self::Unknown => "could not be read",
            Self::Unserved => "its kind is not served",
            Self::OutOfScope => "namespaced, so it cannot own this",
        }
    }
}

#[derive(Serialize)]
pub(super) struct Node {
    #[serde(flatten)]
    pub(super) object: Identity,
    pub(super) state: State,
    finalizers: Vec<Name>,
}

/// `owner` and `dependent` are positions among the nodes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Edge {
    pub(super) owner: usize,
    pub(super) dependent: usize,
    pub(super) block_owner_deletion: bool,
}

/// The target is the first node.
#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) nodes: Vec<Node>,
    pub(super) edges: Vec<Edge>,
    unreadable: Vec<Unreadable>,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    args.target.parts()?;
    let mut reader = args.access.connect(tasks).await?;
    let target = args.target.find(&mut reader, &args.access).await?;
    if !args.owners {
        reader.load_all(&target.object.namespace).await;
    }
    let report = walk(&mut reader, target, args.owners).await;
    let emit = |format: Format| format.emit(&report, |page| report.show(page, args));
    if matches!(args.output, Output::Dot | Output::Mermaid) {
        let warning = |each: &Unreadable| note(&format!("could not read {}\n", sexton_runtime::printable(&each.what)));
        report.unreadable.iter().for_each(warning);
    }
    match args.output {
        Output::Text => emit(Format::Text),
        Output::Json => emit(Format::Json),
        Output::Yaml => emit(Format::Yaml),
        Output::Dot => print(&drawing::dot(&report)),
        Output::Mermaid => print(&drawing::mermaid(&report)),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn node_of(item: &Item) -> Node {
    let state = if item.object.deleted_at.is_some() { State::Deleting } else { State::Live };
    Node { object: item.into(), state, finalizers: item.object.finalizers.to_vec() }
}

async fn walk(reader: &mut Reader, target: Item, upwards: bool) -> Report {
    let key = |node: &Node| {
        (node.object.uid.clone(), node.object.kind.clone(), node.object.namespace.clone(), node.object.name.clone())
    };
    let mut report = Report { nodes: vec![node_of(&target)], ..Report::default() };
    let (mut positions, mut unvisited) = (BTreeMap::from([(key(&report.nodes[0]), 0)]), vec![(0, target)]);
    while let Some((from, item)) = unvisited.pop() {
        let neighbours: Vec<(Node, Option<Item>, bool)> = if upwards {
            reader.resolve_owners([item.object.clone()]).await;
            let owner = |reference: &sexton_core::OwnerRef| {
                let blocks = reference.block_owner_deletion == Some(true);
                let state = match reader.graph.owner(&item.object, reference) {
                    Owner::Found(owner) => return (node_of(&owner), Some(owner), blocks),
                    Owner::Absent(_) => State::Absent,
                    Owner::Unserved => State::Unserved,
                    Owner::OutOfScope => State::OutOfScope,
                    _ => State::Unknown,
                };
                (Node { object: reference.into(), state, finalizers: Vec::new() }, None, blocks)
            };
            item.object.owners.iter().map(owner).collect()
        } else {
            reader
                .graph
                .dependents(&item)
                .into_iter()
                .map(|(each, blocks)| (node_of(&each), Some(each), blocks))
                .collect()
        };
        for (node, item, block_owner_deletion) in neighbours {
            let to = *positions.entry(key(&node)).or_insert_with(|| {
                unvisited.extend(item.map(|item| (report.nodes.len(), item)));
                report.nodes.push(node);
                report.nodes.len() - 1
            });
            let (owner, dependent) = if upwards { (to, from) } else { (from, to) };
            report.edges.push(Edge { owner, dependent, block_owner_deletion });
        }
    }
    Report { unreadable: reader.unreadable(), ..report }
}

enum Row {
    Node(usize),
    /// This many more like that node, and whether they lead further.
    Folded(usize, usize, bool),
    /// Takes a node off the path, once all below it is shown.
    Leave(usize),
}

impl Report {
    fn show(&self, page: &mut Page, args: &Args) {
        let mut below = vec![Vec::new(); self.nodes.len()];
        for Edge { owner, dependent, .. } in &self.edges {
            if args.owners { below[*dependent].push(*owner) } else { below[*owner].push(*dependent) }
        }
        let (mut shown, mut on_path) = (vec![false; below.len()], vec![false; below.len()]);
        let (mut lines, mut stack) = (Vec::new(), vec![(0, Row::Node(0))]);
        while let Some((depth, row)) = stack.pop() {
            match row {
                Row::Leave(node) => on_path[node] = false,
                Row::Folded(count, like, branching) => {
                    let more = if branching { ", with what they own" } else { "" };
                    lines.push((
                        depth,
                        String::new(),
                        format!("… and {count} more of kind {}{more} (--all shows them)", self.nodes[like].object.kind),
                    ));
                }
                Row::Node(node) => {
                    let Node { object, state, finalizers } = &self.nodes[node];
                    let held = (!finalizers.is_empty()).then(|| format!("finalizers: {}", finalizers.join(", ")));
                    let remarks = match (on_path[node], shown[node]) {
                        (true, _) => vec!["a cycle".to_owned()],
                        (_, true) => vec!["shared, and shown above".to_owned()],
                        _ => Some(state.remark().to_owned())
                            .filter(|remark| !remark.is_empty())
                            .into_iter()
                            .chain(held)
                            .collect(),
                    };
                    lines.push((
                        depth,
                        object.to_string(),
                        if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join("; ")) },
                    ));
                    if !std::mem::replace(&mut shown[node], true) {
                        on_path[node] = true;
                        stack.push((depth, Row::Leave(node)));
                        stack.extend(
                            self.fold(&below[node], &below, args.all).into_iter().rev().map(|row| (depth + 1, row)),
                        );
                    }
                }
            }
        }
        let depths: Vec<usize> = lines.iter().map(|(depth, ..)| *depth).collect();
        for ((branch, _), (_, object, remark)) in branches(&depths).iter().zip(&lines) {
            page.line(&[(Style::Faint, branch), (Style::Plain, object), (Style::Faint, remark)]);
        }
        show_unreadable(page, &self.unreadable);
    }

    fn fold(&self, siblings: &[usize], below: &[Vec<usize>], unfolded: bool) -> Vec<Row> {
        let likeness =
            |node: &usize| (&self.nodes[*node].object.kind, self.nodes[*node].state, below[*node].is_empty());
        let mut rows = Vec::new();
        for run in siblings.chunk_by(|a, b| likeness(a) == likeness(b)) {
            let shown = if unfolded || run.len() <= LONGEST_RUN { run.len() } else { SHOWN_OF_RUN };
            rows.extend(run[..shown].iter().copied().map(Row::Node));
            rows.extend((shown < run.len()).then(|| Row::Folded(run.len() - shown, run[0], !below[run[0]].is_empty())));
        }
        rows
    }
}
