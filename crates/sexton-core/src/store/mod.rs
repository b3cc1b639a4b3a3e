//! What the watches have shown: the index of objects, and the state of each kind. Only watches change it.

mod history;
mod index;
mod kind_id;
mod kinds;
mod watch;

pub(crate) use self::history::{History, UniqueWrite};
pub(crate) use self::index::{Delta, Index, ObjectKey, with_uid};
pub use self::kind_id::KindId;
pub(crate) use self::kinds::{Kind, Kinds, Storage};
pub(crate) use self::watch::{Interruption, Watch};
pub use self::watch::{SyncState, WatchCommand};
