//! Everything that the rest of Sexton needs to know about one controller.

use std::time::Duration;

use crate::engine::controller::{Controller, WatchSelector};
use crate::engine::rbac::Rbac;
use crate::model::{Decoder, Settings, Shape};

/// One entry of the registry. The engine, the command line, test clusters and the check of the chart all read it.
#[derive(Debug)]
pub struct ControllerDescriptor {
    /// Its name in `--controllers`, metrics and logs: kube-controller-manager's, where that has the controller.
    pub name: &'static str,
    /// Other names that `--controllers` takes.
    pub aliases: &'static [&'static str],
    /// The setting that turns it on. `--controllers=*` includes it if that is on by default.
    pub switch: fn(&mut Settings) -> &mut bool,
    /// Whether `sexton run` refuses it, because a real cluster has another component for the job.
    pub test_clusters_only: bool,
    /// Its flags of `sexton run`.
    pub flags: &'static [Flag],
    /// The permissions that it needs.
    pub rbac: Rbac,
    /// kube-controller-manager's ServiceAccount for it.
    pub kcm_account: Option<KcmAccount>,
    /// The shapes that it brings, each with the function that reads it.
    pub(crate) decoders: &'static [(Shape, Decoder)],
    pub(crate) watches: fn() -> Box<dyn WatchSelector>,
    pub(crate) new: fn(&Settings) -> Box<dyn Controller>,
}

impl ControllerDescriptor {
    /// Its name, followed by its aliases.
    pub fn names(&self) -> Vec<&'static str> {
        [&[self.name], self.aliases].concat()
    }

    /// Whether these settings turn it on.
    pub fn is_enabled(&self, settings: &Settings) -> bool {
        *(self.switch)(&mut settings.clone())
    }
}

/// A flag that sets one field of [`Settings`]. Its default is that field's.
#[derive(Debug)]
pub struct Flag {
    /// Without the two dashes.
    pub name: &'static str,
    /// Its line in `--help`.
    pub help: &'static str,
    /// The field.
    pub field: FlagField,
}

/// A field of [`Settings`], by the type of its value.
#[derive(Clone, Copy, Debug)]
pub enum FlagField {
    /// A whole number above zero.
    Count(fn(&mut Settings) -> &mut usize),
    /// A whole number, of which zero and below turn something off.
    Threshold(fn(&mut Settings) -> &mut usize),
    /// A duration in Go's notation.
    Duration(fn(&mut Settings) -> &mut Duration),
}

/// A ServiceAccount in kube-system, and the limits of its ClusterRole `system:controller:NAME`.
#[derive(Debug)]
pub struct KcmAccount {
    /// The account's name.
    pub name: &'static str,
    /// What the role may read.
    pub reads: KcmReads,
    /// Without `patch`, a patch is sent as an update.
    pub may_patch: bool,
}

/// What one of kube-controller-manager's roles may read.
#[derive(Debug)]
pub enum KcmReads {
    /// Every kind.
    Everything,
    /// Every kind, but without `get`.
    OnlyLists,
    /// These resources of the core group.
    Only(&'static [&'static str]),
}
