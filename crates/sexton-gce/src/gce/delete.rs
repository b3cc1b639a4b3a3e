//! Deletes one resource. A deletion takes no precondition, and a name can be used again, so the numeric id is sent
//! wherever the API's description allows one.

use reqwest::Method;
use sexton_cloud::cloud::{Deletion, Error, ErrorKind, Result, ignore};
use sexton_cloud::decide::resource::Resource;

use super::Gce;
use crate::api::{Item, Request};
use crate::link::is_segment;
use crate::profile::{ENDPOINT_GROUP, INSTANCE_GROUP, VOLUME, kind_of};

impl Gce {
    /// Whether the name is still that of this very resource.
    async fn still_exists(&self, item: &Item) -> Result<bool> {
        let found =
            ignore(ErrorKind::NotFound, self.compute.send(&Request::new("get", Method::GET, &item.link)).await)?;
        Ok(found.is_some_and(|found| found["id"] == item.fields["id"]))
    }

    /// Sends the deletion through `send`, unless the resource has gone.
    pub(super) async fn delete_with<T>(
        &self,
        item: &Item,
        send: impl AsyncFnOnce(Request) -> Result<T>,
    ) -> Result<Option<T>> {
        let (link, id) = (&item.link, item.text("id"));
        let takes_id = is_segment(id) && ![ENDPOINT_GROUP, INSTANCE_GROUP, VOLUME].contains(&kind_of(link));
        if !takes_id && !self.still_exists(item).await? {
            return Ok(None);
        }
        let path = format!("{}/{}", link.parent(), if takes_id { id } else { link.name() });
        match ignore(ErrorKind::NotFound, send(Request::new("delete", Method::DELETE, path)).await)? {
            None if self.still_exists(item).await? => {
                Err(Error::new(ErrorKind::Refused, format!("{link} exists, but its id is not found")))
            }
            sent => Ok(sent.inspect(|_| tracing::info!(kind = %kind_of(link), id = %link, "deleted"))),
        }
    }

    pub(super) async fn begin_deletion(&self, resource: &Resource) -> Result<Deletion> {
        let item = Item::new(resource.detail.clone());
        let item = item.ok_or_else(|| Error::new(ErrorKind::Refused, format!("{resource} has no link")))?;
        match self.delete_with(&item, async |request| self.compute.begin(request).await).await {
            Ok(None) => Ok(Deletion::Done),
            Ok(Some(operation)) => {
                self.deletions.borrow_mut().insert(resource.id.clone(), operation);
                Ok(Deletion::Begun)
            }
            Err(mut error) => {
                if error.kind == ErrorKind::Refused && error.code == "403" && item.link.project() != self.project {
                    error.kind = ErrorKind::Protected;
                }
                Err(error)
            }
        }
    }

    pub(super) async fn has_deletion_ended(&self, resource: &Resource) -> Result<bool> {
        let operation = self.deletions.borrow_mut().remove(&resource.id);
        let operation = operation.ok_or_else(|| Error::new(ErrorKind::InUse, "its deletion has not begun"))?;
        match self.compute.is_done(&operation).await {
            Ok(false) => {
                self.deletions.borrow_mut().insert(resource.id.clone(), operation);
                Ok(false)
            }
            // The next attempt finds out whether the resource or only the operation is missing.
            Err(mut error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Throttled) => {
                error.kind = ErrorKind::InUse;
                Err(error)
            }
            outcome => outcome,
        }
    }
}
