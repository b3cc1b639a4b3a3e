//! The decisions of Sexton's Kubernetes lifecycle controllers.
//!
//! This crate opens no socket and reads no clock. An [`Engine`] holds one cluster's state: its `handle_*` methods
//! take watch events, replies and the time, and its `poll_*` methods give the watches and requests that it wants.
//! To run the controllers, use `sexton-controllers`, which does that I/O.

// Each folder uses only those before it in this order, which a test checks:
// model, store, engine, controllers, wire, explain.
mod controllers;
mod deprecated;
mod engine;
pub mod explain;
mod model;
mod store;
pub mod wire;

#[allow(deprecated)]
pub use deprecated::{Amounts, Binding};
pub use engine::{Engine, KindReport, QueueReport, Report, RequestId, WaitReport};
pub use model::{
    Catalog, ClaimRef, Condition, Detail, Edit, Failure, InvalidQuantity, Name, NamespaceState, Object, OwnerRef,
    PodLife, Policy, Propagation, Quantity, Quota, Reason, Reply, Request, Resource, ResourceList, Rule, Settings,
    Shape, Time, Uid, Usage, Verbs, Warning, WatchEvent,
};
pub use store::{KindId, SyncState, WatchCommand};

/// What Sexton's other crates share with this one. It is no public API, and changes with them.
#[doc(hidden)]
pub mod internal {
    pub use crate::controllers::CONTROLLERS;
    pub use crate::controllers::brake::{CASCADE_HELD, HELD_PREFIX, HELD_WORDS};
    pub use crate::controllers::garbage_collector::verdict::{OwnerState, Verdict, judge};
    pub use crate::engine::{ControllerDescriptor, Flag, FlagField, KcmAccount, KcmReads, PolicyRule, Rbac};
    pub use crate::model::{
        Backoff, CONFIRM_ANNOTATION, Data, Doomed, Encoded, FailureCause, Marks, PAGE_SIZE, PROTECT_LABEL, Prediction,
        RESCUE_ANNOTATION, Violation, protobuf, smaller_page,
    };
    pub use crate::store::{Cascade, Packer, Record};
    pub use crate::wire::decode::read_object;
    pub use crate::wire::encode::{
        ACCEPT_METADATA, ACCEPT_METADATA_LIST, ACCEPT_PROTOBUF, ACCEPT_PROTOBUF_METADATA,
        ACCEPT_PROTOBUF_METADATA_LIST, escape,
    };
    pub use crate::wire::event::Event;
    pub use crate::wire::page::{PageError, PageMeta, PageReader};
}

#[cfg(test)]
mod layering;
