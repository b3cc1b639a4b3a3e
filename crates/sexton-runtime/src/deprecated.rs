//! Earlier names of public items. The field `ListMeta::resume` is one too, but has to stand in its struct.

use crate::client::error::RequestError;
use crate::client::list::ListMeta;
use crate::collection::Collection;

/// An earlier name of [`ListMeta`].
#[deprecated(note = "use `ListMeta`")]
pub type PageEnd = ListMeta;

impl RequestError {
    /// Whether this is a 404 that names an object of this name, of whatever kind.
    #[deprecated(note = "use `proves_absent_from`, which also checks the kind")]
    pub fn proves_absent(&self, name: &str) -> bool {
        let subject = self.status().and_then(|status| status.subject.as_ref());
        subject.is_some_and(|(kind, _)| self.proves_absent_from(&Collection::new("", "", kind), name))
    }
}
