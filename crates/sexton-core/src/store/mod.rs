//! What the watches have shown: the index of objects, and the state of each kind. Only watches change it.

mod cascade;
mod history;
mod index;
mod interner;
mod kind;
mod kind_id;
mod kinds;
mod record;
mod watch;

pub use self::cascade::Cascade;
pub(crate) use self::cascade::Walk;
pub(crate) use self::history::{History, UniqueWrite};
pub(crate) use self::index::{Delta, Index, KindObject, ObjectKey, with_uid};
pub(crate) use self::kind::{Kind, Storage};
pub use self::kind_id::KindId;
pub(crate) use self::kinds::Kinds;
pub use self::record::{Packer, Record};
pub(crate) use self::watch::{Interruption, Watch};
pub use self::watch::{SyncState, WatchCommand};
