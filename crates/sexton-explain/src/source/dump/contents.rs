//! Gathers the objects of a dump's files, with the evidence of which lists are complete.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::time::Duration;

use serde_saphyr::DuplicateKeyPolicy;
use sexton_core::{Failure, Name, Time, Uid};

use super::error::{DumpError, MAX_OBJECT_BYTES, MAX_OBJECTS, Problem};
use super::layout::{self, Layout};
use super::parse::{self, List, Node};
use super::record::Record;
use super::snapshot::Manifest;
use crate::kinds::split;

/// A group, and a kind in it.
pub(super) type GroupKind = (Name, Name);

/// Where a stream of text comes from.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    /// For errors.
    pub(super) name: &'a str,
    /// Within its folder or archive. Empty for a file that was named directly.
    pub(super) path: &'a str,
    pub(super) modified: Option<Time>,
}

impl Origin<'_> {
    pub(super) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What a dump has of one kind.
#[derive(Default)]
pub(super) struct Saved {
    /// By namespace and name.
    pub(super) records: BTreeMap<(Name, Name), Record>,
    /// The namespaces of which it has every object. An empty name stands for all.
    pub(super) complete_in: BTreeSet<Name>,
    /// Why it is incomplete, whatever its lists suggest.
    pub(super) failure: Option<Failure>,
    /// As a file's path spells it.
    pub(super) plural: Option<Name>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) kinds: BTreeMap<GroupKind, Saved>,
    pub(super) manifest: Option<Manifest>,
    /// When must-gather says that it ran.
    pub(super) stated_time: Option<Time>,
    /// When the newest file with objects was written.
    pub(super) modified: Option<Time>,
    objects: usize,
    has_lists: bool,
    has_manifests: bool,
    has_layout: bool,
    /// The first file that is broken and outside a known layout. It matters unless the dump turns out to have one.
    stray_error: Option<DumpError>,
}

impl Contents {
    pub(super) fn read_objects(&mut self, text: impl Read, origin: Origin) -> Result<(), DumpError> {
        let (layout, before) = (layout::of(origin.path), self.objects);
        let outcome = parse::read(text, DuplicateKeyPolicy::Error, |node, line| match node {
            // A folder may hold other YAML and JSON too.
            Node::Foreign if !origin.path.is_empty() => Ok(()),
            Node::List(List { of: None, items, .. })
                if !origin.path.is_empty() && matches!(items[..], [Node::Foreign, ..]) =>
            {
                Ok(())
            }
            node => self.add(node, line, &layout),
        });
        if self.objects > before {
            self.modified = self.modified.max(origin.modified);
            self.has_layout |= layout.is_among_objects;
        }
        match outcome {
            Err(problem @ (Problem::Syntax { .. } | Problem::NoKind(_) | Problem::NoObject(_)))
                if !origin.path.is_empty() && !layout.is_among_objects && self.objects == before =>
            {
                self.stray_error.get_or_insert(problem.in_file(origin.name));
                Ok(())
            }
            outcome => outcome.map_err(|problem| problem.in_file(origin.name)),
        }
    }

    pub(super) fn read_manifest(&mut self, text: impl Read) -> Result<(), Problem> {
        let manifest = Manifest::read(text.take(MAX_OBJECT_BYTES))?;
        self.manifest.replace(manifest).map_or(Ok(()), |_| Err(Problem::SeveralSnapshots))
    }

    /// Its lines are as Go prints a time: `2025-01-02 03:04:05.6 +0000 UTC m=+0.1`.
    pub(super) fn read_timestamp(&mut self, text: impl Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        text.take(1024).read_to_end(&mut bytes)?;
        let parse = |line: &str| {
            let [date, time, offset, ..] = Vec::from_iter(line.split(' '))[..] else { return None };
            let seconds = format!("{date}T{time}{offset}").parse::<jiff::Timestamp>().ok()?.as_second();
            Some(Time::from_epoch(Duration::from_secs(seconds.try_into().ok()?)))
        };
        self.stated_time = self.stated_time.max(String::from_utf8_lossy(&bytes).lines().filter_map(parse).max());
        Ok(())
    }

    /// `name` is that of the whole dump.
    pub(super) fn check(&mut self, name: &str) -> Result<(), DumpError> {
        if let Some(error) = self.stray_error.take().filter(|_| !self.has_layout) {
            return Err(error);
        }
        match self.objects {
            0 if self.has_manifests => Err(Problem::OnlyManifests.in_file(name)),
            0 if !self.has_lists && self.manifest.is_none() => Err(Problem::Empty.in_file(name)),
            _ => Ok(()),
        }
    }

    fn add(&mut self, node: Node, line: u64, layout: &Layout) -> Result<(), Problem> {
        match node {
            Node::List(list) => self.add_list(list, line, layout),
            node => node.into_record(line)?.map_or(Ok(()), |record| self.insert(record, layout)),
        }
    }

    /// A list has all objects of its kinds in the namespaces that it shows. With two or more, it was taken from all.
    fn add_list(
        &mut self,
        List { of, has_more_pages, items }: List,
        line: u64,
        layout: &Layout,
    ) -> Result<(), Problem> {
        let mut kinds = BTreeSet::from_iter(of.iter().map(|(api_version, kind)| group_kind(api_version, kind)));
        let (mut namespaces, mut cluster_scoped) = (BTreeSet::new(), BTreeSet::new());
        for node in items {
            let node = node.with_kind(of.as_ref());
            if let Node::Object(Record { api_version, kind, object, .. }) = &node {
                kinds.insert(group_kind(api_version, kind));
                match object.namespace.as_str() {
                    "" => cluster_scoped.insert(group_kind(api_version, kind)),
                    _ => namespaces.insert(object.namespace.clone()),
                };
            }
            self.add(node, line, layout)?;
        }
        self.has_lists = true;
        let scope = match namespaces.len() {
            0 => layout.namespace.map(Name::from),
            1 => namespaces.pop_first(),
            _ => Some(Name::default()),
        };
        for kind in kinds.into_iter().filter(|_| !has_more_pages) {
            let scope = if cluster_scoped.contains(&kind) { Some(Name::default()) } else { scope.clone() };
            self.kinds.entry(kind).or_default().complete_in.extend(scope);
        }
        Ok(())
    }

    fn insert(&mut self, record: Record, layout: &Layout) -> Result<(), Problem> {
        let saved = self.kinds.entry(group_kind(&record.api_version, &record.kind)).or_default();
        if record.object.uid == Uid::default() {
            self.has_manifests = true;
            saved.failure = Some(Failure::unreachable("the dump has some without a uid"));
            return Ok(());
        }
        self.objects += 1;
        if self.objects > MAX_OBJECTS {
            return Err(Problem::TooManyObjects);
        }
        // A list's file can also have the name of one object.
        let is_plural =
            |plural: &&str| record.kind.get(..1).is_some_and(|first| plural.starts_with(&first.to_lowercase()));
        saved.plural = saved.plural.take().or(layout.plural.filter(is_plural).map(Name::from));
        match saved.records.entry((record.object.namespace.clone(), record.object.name.clone())) {
            Entry::Vacant(entry) => drop(entry.insert(record)),
            Entry::Occupied(mut entry) => {
                let (earlier, later) = (&entry.get().object, &record.object);
                if record.kind == "Namespace" && later.name == "kube-system" && earlier.uid != later.uid {
                    return Err(Problem::SeveralClusters);
                }
                if later.resource_version.parse::<u64>().ok() > earlier.resource_version.parse().ok() {
                    entry.insert(record);
                }
            }
        }
        Ok(())
    }
}

pub(super) fn group_kind(api_version: &str, kind: &str) -> GroupKind {
    (split(api_version).0.into(), kind.into())
}
