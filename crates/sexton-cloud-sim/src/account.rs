//! The true state of a cloud account.

use std::collections::BTreeMap;
use std::time::Duration;

use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::resource::Kind;
use tokio::time::Instant;

/// One resource.
#[derive(Clone, Debug)]
pub struct Thing<Data> {
    pub id: String,
    pub kind: Kind,
    /// From its marks.
    pub owner: OwnerIdentity,
    /// The ids of what it needs.
    pub uses: Vec<String>,
    /// What a Service's status would call it.
    pub address: Option<String>,
    /// Whether someone outside the cluster depends on it, as the cloud can show.
    pub is_borrowed: bool,
    pub created: Instant,
    /// Until then the cloud is working on it.
    pub busy_until: Instant,
    pub(crate) visible_at: Instant,
    pub data: Data,
}

impl<Data> Thing<Data> {
    pub fn is_busy(&self) -> bool {
        Instant::now() < self.busy_until
    }
}

pub struct Account<Data> {
    pub things: BTreeMap<String, Thing<Data>>,
    /// The owner of the write that is being applied, and how late its creates show.
    pub(crate) caller: OwnerIdentity,
    pub(crate) lag: Duration,
    /// What has gone since the oracle last looked.
    pub(crate) removed: Vec<Thing<Data>>,
    issued: u64,
}

impl<Data> Default for Account<Data> {
    fn default() -> Self {
        let (things, caller, lag, removed) = Default::default();
        Self { things, caller, lag, removed, issued: 0 }
    }
}

impl<Data> Account<Data> {
    /// It gets the caller's marks.
    pub fn create(&mut self, kind: Kind, data: Data) -> &mut Thing<Data> {
        self.issued += 1;
        let (id, now) = (format!("{kind}-{}", self.issued), Instant::now());
        self.things.entry(id.clone()).or_insert(Thing {
            id,
            kind,
            owner: self.caller.clone(),
            uses: Vec::new(),
            address: None,
            is_borrowed: false,
            created: now,
            busy_until: now,
            visible_at: now + self.lag,
            data,
        })
    }

    pub fn get(&mut self, id: &str) -> Result<&mut Thing<Data>> {
        self.things.get_mut(id).ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no {id}")))
    }

    /// The caller's things, visible or not.
    pub fn callers(&self) -> impl Iterator<Item = &Thing<Data>> {
        self.things.values().filter(|thing| thing.owner.uid == self.caller.uid)
    }

    /// Refuses while it is busy, or while a thing that comes earlier in the order of deletion needs it. Like some real
    /// clouds, it does not check for other users.
    pub fn delete(&mut self, id: &str) -> Result<()> {
        let Some(doomed) = self.things.get(id) else { return Ok(()) };
        let needs_it = |user: &Thing<Data>| user.kind < doomed.kind && user.uses.iter().any(|part| part == id);
        if doomed.is_busy() || self.things.values().any(needs_it) {
            return Err(Error::new(ErrorKind::InUse, format!("{id} is in use")));
        }
        self.removed.extend(self.things.remove(id));
        Ok(())
    }

    pub(crate) fn visible(&self) -> impl Iterator<Item = &Thing<Data>> {
        self.things.values().filter(|thing| thing.visible_at <= Instant::now())
    }
}
