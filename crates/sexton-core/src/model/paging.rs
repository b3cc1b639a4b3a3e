//! The size of a list's pages.

use crate::model::reply::Reply;

/// The page size that client-go uses.
pub(crate) const PAGE_SIZE: usize = 500;

/// The page size to try next, if `reply` says that a page of `limit` objects was too large.
pub(crate) fn smaller_page(limit: usize, reply: &Reply) -> Option<usize> {
    (limit > 1 && reply.failure()?.status == Some(413)).then(|| limit.div_ceil(8))
}
