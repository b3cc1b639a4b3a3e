//! The size of a list's pages.

use crate::model::failure::Failure;

/// The page size that client-go uses.
pub const PAGE_SIZE: usize = 500;

/// The page size to try next, if `failure` says that a page of `limit` objects was too large.
pub fn smaller_page(limit: usize, failure: &Failure) -> Option<usize> {
    (limit > 1 && failure.status == Some(413)).then(|| limit.div_ceil(8))
}
