//! The planner of GCE's load balancers under the shared simulator. Each write is an operation that takes a while.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use sexton_cloud::cloud::{Error, ErrorKind, Result};
use sexton_cloud::decide::Profile;
use sexton_cloud_sim::{Account, Model, Thing};
use tokio::time::Instant;

use crate::api::Item;
use crate::link::Link;
use crate::load_balancer::{Part, PassthroughPlanner, Stack, Step};
use crate::profile::{ADDRESS, FIREWALL, FORWARDING_RULE, PROFILE, kind_of};

const OPERATION_TIME: Duration = Duration::from_secs(3);

struct Passthrough;

fn find<'a>(account: &'a Account<Part>, link: &Link) -> Result<&'a Thing<Part>> {
    let found = account.things.values().find(|thing| thing.data.item.link == *link);
    found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no {link}")))
}

/// The ids of what it links to. Fails if one does not exist.
fn uses(account: &Account<Part>, item: &Item) -> Result<Vec<String>> {
    let links = item.links().into_iter().filter(|link| !link.collection().ends_with("networks"));
    links.map(|link| Ok(find(account, &link)?.id.clone())).collect()
}

fn insert(account: &mut Account<Part>, item: &Item) -> Result<String> {
    if find(account, &item.link).is_ok() {
        return Err(Error::new(ErrorKind::AlreadyExists, "it exists"));
    }
    let (kind, mut uses) = (kind_of(&item.link), uses(account, item)?);
    let address =
        item.link_in("IPAddress").map(|link| find(account, &link).unwrap().data.item.text("address").to_owned());
    if kind == FORWARDING_RULE {
        uses.extend(account.callers().filter(|thing| thing.kind == FIREWALL).map(|thing| thing.id.clone()));
    }
    let thing = account.create(kind, item.clone().into());
    if kind == ADDRESS {
        let number: u16 = thing.id.rsplit('-').next().unwrap().parse().unwrap();
        thing.data.item.fields["address"] = format!("10.1.{}.{}", number / 256, number % 256).into();
    }
    (thing.uses, thing.address, thing.busy_until) = (uses, address, Instant::now() + OPERATION_TIME);
    Ok(item.link.to_string())
}

impl Model for Passthrough {
    const PROFILE: Profile = PROFILE;
    const IS_EVENTUALLY_CONSISTENT: bool = true;
    const TARGET_PORT: &str = "port";

    type Planner = PassthroughPlanner;
    type Data = Part;

    fn planner() -> PassthroughPlanner {
        PassthroughPlanner {
            project: "p".into(),
            network: Link::new("p", "global", "networks", "vpc"),
            subnet: Link::new("p", "regions/r", "subnetworks", "nodes"),
            node_tags: vec!["node".into()],
        }
    }

    fn annotations() -> Vec<Value> {
        vec![json!({}), json!({"sexton/scheme": "internet-facing"})]
    }

    fn provider_id(server: &str) -> String {
        format!("gce://p/{}/node-{server}", if server == "2" { "far" } else { "zone" })
    }

    fn stack(things: &[&Thing<Part>]) -> Stack {
        let is_busy = things.iter().any(|thing| thing.is_busy());
        Stack { parts: things.iter().filter(|_| !is_busy).map(|thing| thing.data.clone()).collect(), is_busy }
    }

    fn apply(step: &Step, account: &mut Account<Part>) -> Result<Option<String>> {
        let id = |account: &Account<Part>, link| find(account, link).map(|thing| thing.id.clone());
        match step {
            Step::Insert(item) => return insert(account, item).map(Some),
            Step::Patch(item) => {
                let (uses, thing) = (uses(account, item)?, account.get(&id(account, &item.link)?)?);
                (thing.uses, thing.data.item) = (uses, item.clone());
            }
            Step::Attach { group, servers } => account.get(&id(account, group)?)?.data.servers.extend(servers.clone()),
            Step::Detach { group, servers } => {
                account.get(&id(account, group)?)?.data.servers.retain(|server| !servers.contains(server));
            }
            Step::Delete(item) => account.delete(&id(account, &item.link).unwrap_or_default())?,
        }
        Ok(None)
    }

    fn routes(account: &Account<Part>, address: &str) -> BTreeSet<(i32, i32, BTreeSet<String>)> {
        let mut routes = BTreeSet::new();
        for rule in account.things.values().filter(|thing| thing.address.as_deref() == Some(address)) {
            let service = find(account, &rule.data.item.link_in("backendService").unwrap()).unwrap();
            let servers: BTreeSet<String> =
                service.uses.iter().flat_map(|id| account.things[id].data.servers.clone()).collect();
            let firewalls = account.things.values().map(|thing| &thing.data.item);
            let firewalls = firewalls.filter(|item| item.texts("/destinationRanges").eq([&*format!("{address}/32")]));
            let opened: Vec<&str> = firewalls.flat_map(|item| item.texts("/allowed/0/ports")).collect();
            let ports =
                rule.data.item.texts("/ports").filter(|port| opened.contains(port)).map(|port| port.parse().unwrap());
            routes.extend(ports.map(|port| (port, port, servers.clone())));
        }
        routes
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_leaks_and_nothing_in_use_goes() {
    sexton_cloud_sim::run_seeds::<Passthrough>(100).await;
}
