//! `sexton plan`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use sexton_explain::Selector;
use sexton_explain::plan::{Cascade, Deletion, Policy, Rule};
use sexton_runtime::{Tasks, printable};

use super::args::SourceArgs;
use super::output::{Format, note, print};
use super::plan_page;
use super::progress::with_progress;

/// The exit code of a plan that breaks a rule which was asked for.
const VIOLATED: u8 = 3;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum CascadeArg {
    Background,
    Foreground,
    Orphan,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
    Markdown,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The objects, as for `kubectl delete`: TYPE/NAME..., TYPE NAME..., or TYPE,TYPE with -l or --all
    #[arg(value_name = "OBJECT", required_unless_present_any = ["filename", "helm"], conflicts_with_all = ["filename", "helm"])]
    words: Vec<String>,

    /// Take the objects of those types that have these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with_all = ["filename", "helm"])]
    selector: Option<Selector>,

    /// Take every object of those types
    #[arg(long, conflicts_with_all = ["filename", "helm", "selector"])]
    all: bool,

    /// Take the objects that these manifests name: a file, a folder, or - for standard input (repeatable)
    #[arg(short, long, value_name = "PATH", value_delimiter = ',')]
    filename: Vec<PathBuf>,

    /// Read the folders within those folders too
    #[arg(short = 'R', long)]
    recursive: bool,

    /// Take what `helm uninstall` would delete
    #[arg(long, value_name = "RELEASE")]
    helm: Option<String>,

    /// Leave out objects that do not exist
    #[arg(long, value_name = "BOOL", value_parser = sexton_flags::boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    ignore_not_found: bool,

    /// The policy, as for `kubectl delete`
    #[arg(long, value_enum, default_value = "background")]
    cascade: CascadeArg,

    /// Exit with 3 if one of these rules is broken: protected, data-loss, stuck and partial
    #[arg(long, value_name = "RULES", value_delimiter = ',')]
    fail_on: Vec<Rule>,

    /// Exit with 3 if more than this many objects would be deleted
    #[arg(long, value_name = "COUNT")]
    max_deleted: Option<usize>,

    /// The format; text and markdown fold long lists
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Output,

    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    fn deletion(&self) -> Result<Deletion> {
        let (mut deletion, cluster) = (Deletion::default(), &self.source.cluster);
        let types = || self.words.iter().take(1).flat_map(|types| types.split(','));
        let names: Vec<String> = match &self.words[..] {
            [] => Vec::new(),
            [only] if !only.contains('/') && (self.all || self.selector.is_some()) => {
                deletion.types = types().map(Into::into).collect();
                Vec::new()
            }
            _ if self.all || self.selector.is_some() => {
                bail!("-l and --all take types such as deploy,pvc, and no names")
            }
            words if words.iter().all(|word| word.contains('/')) => words.to_vec(),
            [_, names @ ..] => {
                types().flat_map(|r#type| names.iter().map(move |name| format!("{type}/{name}"))).collect()
            }
        };
        ensure!(
            self.words.is_empty() || !names.is_empty() || !deletion.types.is_empty(),
            "name the objects as TYPE/NAME or TYPE NAME, or pass -l or --all"
        );
        for name in names {
            deletion.targets.push(
                cluster
                    .locate(name.parse().ok().context("name the objects either as TYPE/NAME... or as TYPE NAME...")?),
            );
        }
        deletion.selector = self.selector.clone().unwrap_or_default();
        (deletion.manifests, deletion.recursive) = (self.filename.clone(), self.recursive);
        (deletion.namespace, deletion.all_namespaces) = (cluster.namespace(), cluster.all_namespaces);
        (deletion.helm_release, deletion.ignore_not_found, deletion.max_deleted) =
            (self.helm.clone(), self.ignore_not_found, self.max_deleted);
        deletion.cascade = match self.cascade {
            CascadeArg::Background => Cascade::Background,
            CascadeArg::Foreground => Cascade::Foreground,
            CascadeArg::Orphan => Cascade::Orphan,
        };
        Ok(deletion)
    }
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    let deletion = args.deletion()?;
    let explainer = args.source.open(tasks).await?;
    let report = with_progress(&explainer, explainer.plan_all(&deletion)).await?;
    let print_as = |format: Format| format.print(&report, |page| plan_page::show(&report, page));
    match args.output {
        Output::Text => print_as(Format::Text)?,
        Output::Json => print_as(Format::Json)?,
        Output::Yaml => print_as(Format::Yaml)?,
        Output::Markdown => print(&plan_page::markdown(&report))?,
    }
    let policy = Policy::new(args.fail_on.iter().copied(), args.max_deleted);
    let broken = Vec::from_iter(report.violations.iter().filter(|violation| policy.has(violation.rule)));
    for same_rule in broken.chunk_by(|a, b| a.rule == b.rule) {
        let more = if same_rule.len() > 1 { format!(" (and {} more)", same_rule.len() - 1) } else { String::new() };
        note(&format!("The rule {} is broken: {}{more}.\n", same_rule[0].rule, printable(&same_rule[0].message)));
    }
    Ok(if broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(VIOLATED) })
}
