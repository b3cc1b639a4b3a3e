//! Deletes one resource. Its id comes from a list of this project, so "not found" means that it has gone.

use reqwest::Method;
use serde_json::{Value, json};
use sexton_cloud::cloud::{Deletion, Error, ErrorKind, Result, ignore};
use sexton_cloud::decide::resource::{Kind, Resource};
use sexton_runtime::printable;

use super::OpenStack;
use super::inventory::Detail;
use super::types::Port;
use crate::api::{Request, Service};
use crate::profile::{ADDRESS, LOAD_BALANCER, SECURITY_GROUP, VOLUME};

impl OpenStack {
    pub(super) async fn delete_resource(&self, resource: &Resource) -> Result<Deletion> {
        let (id, detail) = (&resource.id, Detail::of(resource));
        match resource.kind {
            ADDRESS => self.delete_address(id, detail.revision).await,
            LOAD_BALANCER => self.delete_load_balancer(id).await,
            SECURITY_GROUP => self.delete_security_group(id, &detail).await,
            _ => self.delete_volume(id).await,
        }
    }

    /// `accepted` is how far the deletion has come if the service accepts the request.
    async fn send_deletion(&self, kind: Kind, id: &str, request: Request<'_>, accepted: Deletion) -> Result<Deletion> {
        let Some(_) = ignore(ErrorKind::NotFound, self.session.send(&request).await)? else {
            return Ok(Deletion::Done);
        };
        tracing::info!(%kind, id = %printable(id), "deleted");
        Ok(accepted)
    }

    /// Neutron releases an address that is in use, so the revision is all that guards one that has just been moved.
    pub(super) async fn delete_address(&self, id: &str, revision: Option<u64>) -> Result<Deletion> {
        let request = Request::new("DeleteFloatingIp", Method::DELETE, Service::Neutron, &["floatingips", id]);
        self.send_deletion(ADDRESS, id, request.at_revision(revision), Deletion::Done).await
    }

    pub(super) async fn delete_load_balancer(&self, id: &str) -> Result<Deletion> {
        let request =
            Request::new("DeleteLoadBalancer", Method::DELETE, Service::Octavia, &["lbaas", "loadbalancers", id]);
        self.send_deletion(LOAD_BALANCER, id, request.query("cascade", "true"), Deletion::Begun).await
    }

    /// Takes the group off the ports that had it when it was judged. Neutron refuses the deletion if another port has it.
    async fn delete_security_group(&self, id: &str, Detail { ports, revision, .. }: &Detail) -> Result<Deletion> {
        let current =
            if ports.is_empty() { Vec::new() } else { self.session.list::<Port>(&[("security_groups", id)]).await? };
        let current: Vec<Port> =
            current.into_iter().filter(|port| port.security_groups.iter().any(|each| each == id)).collect();
        if let Some(new) = current.iter().find(|port| !ports.contains(&port.id)) {
            return Err(Error::new(ErrorKind::Protected, format!("the port {} has got it since it was read", new.id)));
        }
        for port in current {
            let others: Vec<&String> = port.security_groups.iter().filter(|each| *each != id).collect();
            let request = Request::new("UpdatePort", Method::PUT, Service::Neutron, &["ports", &port.id]);
            let request = request.body(json!({"port": {"security_groups": others}})).at_revision(port.revision_number);
            ignore(ErrorKind::NotFound, self.session.send(&request).await).map_err(|mut error| {
                // Someone else has changed the port, so the next attempt reads it again.
                error.kind = if error.kind == ErrorKind::Protected { ErrorKind::InUse } else { error.kind };
                error
            })?;
        }
        let request = Request::new("DeleteSecurityGroup", Method::DELETE, Service::Neutron, &["security-groups", id]);
        self.send_deletion(SECURITY_GROUP, id, request.at_revision(*revision), Deletion::Done).await
    }

    /// It never sends `cascade` or `force`, so Cinder keeps a volume that is attached or has snapshots.
    pub(super) async fn delete_volume(&self, id: &str) -> Result<Deletion> {
        let request = Request::new("DeleteVolume", Method::DELETE, Service::Cinder, &["volumes", id]);
        match self.send_deletion(VOLUME, id, request, Deletion::Begun).await {
            // Cinder gives one and the same answer whatever is in the way.
            Err(error) if error.code == "400" => match self.volume(id).await?.map(|volume| volume.status).as_deref() {
                None => Ok(Deletion::Done),
                Some("deleting") => Ok(Deletion::Begun),
                Some("available") => {
                    Err(Error::new(ErrorKind::InUse, format!("the volume {id} has snapshots, or is in a group")))
                }
                Some(status @ "error_deleting") => {
                    Err(Error::new(ErrorKind::Refused, format!("the volume {id} is in {status}")))
                }
                Some(status) => Err(Error::new(ErrorKind::InUse, format!("the volume {id} has the status {status}"))),
            },
            outcome => outcome,
        }
    }

    pub(super) async fn has_gone(&self, Resource { kind, id, .. }: &Resource) -> Result<bool> {
        let status = if *kind == LOAD_BALANCER {
            let request =
                Request::new("GetLoadBalancer", Method::GET, Service::Octavia, &["lbaas", "loadbalancers", id]);
            let found = ignore(ErrorKind::NotFound, self.session.read::<Value>(&request, "loadbalancer").await)?;
            found.map(|found| found["provisioning_status"].as_str().unwrap_or_default().to_owned())
        } else {
            self.volume(id).await?.map(|volume| volume.status)
        };
        match status.as_deref() {
            None | Some("DELETED") => Ok(true),
            Some("PENDING_DELETE" | "deleting") => Ok(false),
            Some(status) => {
                Err(Error::new(ErrorKind::Refused, format!("its deletion has ended in the status {status}")))
            }
        }
    }
}
