//! `sexton plan`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use sexton_core::explain::{Fate, Item, Outcome};
use sexton_core::{Name, Propagation};
use sexton_runtime::Tasks;

use super::Access;
use super::format::{Format, Page, Style};
use super::reader::Reader;
use super::report::{Identity, Unreadable, show_unreadable};
use super::target::Target;

#[derive(Clone, Copy, Debug, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Cascade {
    Background,
    Foreground,
    Orphan,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,

    /// The policy, as for `kubectl delete`
    #[arg(long, value_enum, default_value = "background")]
    cascade: Cascade,

    /// The format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    object: Identity,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    finalizers: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    owners: Vec<Identity>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Storage {
    #[serde(flatten)]
    object: Identity,
    /// `None` where it cannot be told.
    data_goes: Option<bool>,
    message: String,
}

#[derive(Serialize)]
struct Report {
    target: Identity,
    cascade: Cascade,
    deleted: Vec<Entry>,
    orphaned: Vec<Entry>,
    surviving: Vec<Entry>,
    undecided: Vec<Entry>,
    stuck: Vec<Entry>,
    storage: Vec<Storage>,
    unreadable: Vec<Unreadable>,
}

pub(super) async fn run(args: &Args, tasks: &Tasks) -> Result<ExitCode> {
    args.target.parts()?;
    let mut reader = args.access.connect(tasks).await?;
    let target = args.target.find(&mut reader, &args.access).await?;
    reader.load_all(&target.object.namespace).await;
    reader.resolve_owners(reader.graph.reach(&target).into_iter().map(|item| item.object)).await;
    let policy = match args.cascade {
        Cascade::Background => Propagation::Background,
        Cascade::Foreground => Propagation::Foreground,
        Cascade::Orphan => Propagation::Orphan,
    };

    let (deleted, orphaned, surviving, undecided, stuck, storage, unreadable) = Default::default();
    let mut report = Report {
        target: (&target).into(),
        cascade: args.cascade,
        deleted,
        orphaned,
        surviving,
        undecided,
        stuck,
        storage,
        unreadable,
    };
    for Outcome { item, fate, .. } in reader.graph.plan(&target, policy) {
        let (section, finalizers, owners) = match fate {
            Fate::Deleted(finalizers) => {
                report.storage.extend(storage_of(&mut reader, &item).await);
                (&mut report.deleted, finalizers, Vec::new())
            }
            Fate::Orphaned => (&mut report.orphaned, Vec::new(), Vec::new()),
            Fate::Survives(owners) => (&mut report.surviving, Vec::new(), owners),
            Fate::Undecided(owners) => (&mut report.undecided, Vec::new(), owners),
            _ => (&mut report.stuck, Vec::new(), Vec::new()),
        };
        section.push(Entry { object: (&item).into(), finalizers, owners: owners.iter().map(Identity::from).collect() });
    }
    report.unreadable = reader.unreadable();
    args.output.emit(&report, |page| report.show(page)).map(|()| ExitCode::SUCCESS)
}

/// What deleting a claim or a volume does to the data.
async fn storage_of(reader: &mut Reader, item: &Item) -> Option<Storage> {
    let (name, volume) = if item.is("", "persistentvolumes") {
        (item.object.name.to_string(), reader.whole_item(item).await)
    } else if item.is("", "persistentvolumeclaims") {
        let claim = reader.whole_item(item).await;
        let name = claim["spec"]["volumeName"].as_str().unwrap_or_default().to_owned();
        let volume = match name.as_str() {
            "" if claim.is_null() => Value::Null,
            "" => {
                return Some(Storage {
                    object: item.into(),
                    data_goes: Some(false),
                    message: "it is bound to no volume".into(),
                });
            }
            name => reader.whole(("", "persistentvolumes"), "", name).await.ok().flatten().unwrap_or_default(),
        };
        (name, volume)
    } else {
        return None;
    };
    let (data_goes, message) = match volume["spec"]["persistentVolumeReclaimPolicy"].as_str() {
        Some("Retain") => {
            (Some(false), format!("the data of the volume {name} stays, since its reclaim policy is Retain"))
        }
        Some(policy) => {
            (Some(true), format!("the data of the volume {name} goes, since its reclaim policy is {policy}"))
        }
        None => (None, "its data may go: the volume's reclaim policy could not be read".into()),
    };
    Some(Storage { object: item.into(), data_goes, message })
}

impl Report {
    fn show(&self, page: &mut Page) {
        let sections = [
            ("Deleted", &self.deleted, ""),
            ("Orphaned", &self.orphaned, ""),
            ("Kept by another owner", &self.surviving, "owned by"),
            ("Kept, because an owner cannot be looked up", &self.undecided, "names"),
            ("Stuck in deletion, waiting for those", &self.stuck, ""),
        ];
        for (title, entries, relation) in sections.into_iter().filter(|(_, entries, _)| !entries.is_empty()) {
            page.heading(&format!("{title} ({}):", entries.len()));
            for Entry { object, finalizers, owners } in entries {
                let remark = match (finalizers.as_slice(), owners.as_slice()) {
                    ([], []) => String::new(),
                    ([], owners) => format!(
                        "  {relation} {}",
                        owners.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
                    ),
                    (finalizers, _) => format!("  after waiting for {}", finalizers.join(", ")),
                };
                page.line(&[(Style::Plain, &format!("  {object}")), (Style::Faint, &remark)]);
            }
        }
        if !self.storage.is_empty() {
            page.heading("Data:");
        }
        for Storage { object, data_goes, message } in &self.storage {
            page.line(&[(
                if *data_goes == Some(false) { Style::Plain } else { Style::Alarm },
                &format!("  {object}: {message}"),
            )]);
        }
        show_unreadable(page, &self.unreadable);
    }
}
