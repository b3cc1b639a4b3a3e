//! Puts a plan to the deletion policy.

use std::collections::BTreeMap;

use serde::Serialize;
use sexton_core::explain::Item;
use sexton_core::internal::{Data, Doomed, PROTECT_LABEL, Prediction};
use sexton_core::{Policy, Rule};

use super::Storage;
use crate::ObjectRef;
use crate::json::text;
use crate::kinds::{PVCS, PVS};
use crate::reader::Reader;
use crate::report::counted;

/// A path longer than this keeps only its two ends, or a long chain would take quadratic space.
const MAX_PATH_LENGTH: usize = 32;

/// One way in which a deletion breaks a rule.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// The details, in words.
    pub message: String,
    /// The way from a target down to the object at risk. Empty if the rule is about the whole deletion.
    pub path: Vec<ObjectRef>,
}

/// `going` has each object after one that leads to it. `unfinished` is an object whose deletion would not end.
pub(super) async fn find(
    reader: &mut Reader<'_>,
    going: &[Item],
    storage: &[Storage],
    unfinished: Option<&ObjectRef>,
    max_deleted: Option<usize>,
) -> Vec<Violation> {
    let data_goes = BTreeMap::from_iter(storage.iter().map(|each| (&*each.object.uid, each.data_goes)));
    let (mut parents, mut doomed) = (BTreeMap::new(), Vec::new());
    for (position, item) in going.iter().enumerate() {
        let claim = if PVCS.contains(item) { reader.json_of(item).await } else { Default::default() };
        let volume = match text(&claim["spec"]["volumeName"]) {
            "" => Default::default(),
            name => reader.get_json(PVS, "", name).await.or_null(),
        };
        let data = match data_goes.get(&*item.object.uid.to_string()).filter(|_| !item.object.is_ephemeral_claim()) {
            Some(Some(true)) => Data::Goes,
            Some(None) => Data::MayGo,
            _ => Data::Safe,
        };
        let (parent, volume) =
            (parents.get(&item.order()).copied(), reader.item(PVS, &volume).map(|volume| volume.object));
        doomed.push(Doomed { resource: item.resource.clone(), object: item.object.clone(), parent, volume, data });
        reader.graph.below(item).for_each(|below| _ = parents.entry(below.order()).or_insert(position));
    }
    let prediction = Prediction { doomed, is_stuck: unfinished.is_some(), is_partial: reader.is_partial() };
    let name = |each: &Doomed| reader.names.of(&Item::new(each.resource.clone(), each.object.clone()));
    let describe = |rule: Rule, at_risk: Option<&Doomed>| match (rule, at_risk) {
        (Rule::Protected, Some(each)) if each.object.marks.is_protected => {
            format!("{} has the label {PROTECT_LABEL}=true", name(each))
        }
        (Rule::Protected, Some(each)) => format!("the volume of {} has the label {PROTECT_LABEL}=true", name(each)),
        (_, Some(each)) => format!(
            "the data of {} {}",
            name(each),
            if each.data == Data::Goes { "is destroyed" } else { "may be destroyed" }
        ),
        (Rule::MaxDeleted, _) => {
            format!("it deletes {}, and the limit is {}", counted(going.len(), "object"), max_deleted.unwrap_or(0))
        }
        (Rule::Stuck, _) => {
            format!("it would not finish, because of {}", unfinished.map(ToString::to_string).unwrap_or_default())
        }
        _ => "not everything that it can reach could be read".into(),
    };
    let violations =
        Policy::new(Rule::NAMED.iter().copied(), max_deleted).violations(&prediction).into_iter().map(|each| {
            let mut path = each.at.map(|at| prediction.path_to(at)).unwrap_or_default();
            if path.len() > MAX_PATH_LENGTH {
                path.drain(MAX_PATH_LENGTH / 2..path.len() - MAX_PATH_LENGTH / 2);
            }
            Violation {
                rule: each.rule,
                message: describe(each.rule, path.last().copied()),
                path: path.into_iter().map(name).collect(),
            }
        });
    violations.collect()
}
