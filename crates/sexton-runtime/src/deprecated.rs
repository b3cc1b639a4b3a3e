//! Earlier names of public items. The field `ListMeta::resume` is one too, but has to stand in its struct.

use crate::client::page::ListMeta;

/// An earlier name of [`ListMeta`].
#[deprecated(note = "use `ListMeta`")]
pub type PageEnd = ListMeta;
