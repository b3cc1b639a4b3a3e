//! The deletion policy: which rules a predicted deletion breaks. `plan`, the guard and the brake all ask it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::model::catalog::Resource;
use crate::model::object::Object;

/// Something that a deletion should not do. It displays and parses as `--fail-on` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Rule {
    /// Reach an object with the label `sexton/protect=true`, or a claim that is bound to a volume with it.
    Protected,
    /// Destroy a volume's data. Generic ephemeral volumes do not count.
    DataLoss,
    /// Delete more objects than [`Policy::max_deleted`].
    MaxDeleted,
    /// Not finish.
    Stuck,
    /// Not be known in full.
    Partial,
}

impl Rule {
    /// The rules that need no number.
    pub const NAMED: &[Self] = &[Self::Protected, Self::DataLoss, Self::Stuck, Self::Partial];
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let rule = Self::NAMED.iter().find(|rule| rule.to_string() == name.trim());
        rule.copied().ok_or_else(|| "the rules are protected, data-loss, stuck and partial".into())
    }
}

/// The rules that are in force. By default there are none.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// Any of [`Rule::NAMED`].
    pub rules: Vec<Rule>,
    /// The most objects that one deletion may take, its targets included and Events aside.
    pub max_deleted: Option<usize>,
}

/// What happens to stored data when an object goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Data {
    /// It has none, or the data is retained or ephemeral.
    #[default]
    Safe,
    /// The data is destroyed.
    Goes,
    /// Its volume cannot be read.
    MayGo,
}

/// One object that a deletion takes.
#[derive(Clone, Debug)]
pub struct Doomed {
    /// Its kind.
    pub resource: Arc<Resource>,
    /// The object.
    pub object: Arc<Object>,
    /// The position of the object through which the deletion reaches it. It is less than its own.
    pub parent: Option<usize>,
    /// For a claim: the volume that it is bound to.
    pub volume: Option<Arc<Object>>,
    /// What happens to its data.
    pub data: Data,
}

impl Doomed {
    /// The object that has the label, if it is protected.
    pub fn protector(&self) -> Option<&Arc<Object>> {
        std::iter::once(&self.object).chain(&self.volume).find(|object| object.marks.is_protected)
    }
}

/// What a deletion would do.
#[derive(Clone, Debug, Default)]
pub struct Prediction {
    /// All that it takes.
    pub doomed: Vec<Doomed>,
    /// Whether it would not finish.
    pub is_stuck: bool,
    /// Whether something that it may reach could not be read.
    pub is_partial: bool,
}

impl Prediction {
    /// The way from a target down to the object at this position.
    pub fn path_to(&self, position: usize) -> Vec<&Doomed> {
        let upwards = std::iter::successors(self.doomed.get(position), |each| self.doomed.get(each.parent?));
        Vec::from_iter(upwards).into_iter().rev().collect()
    }
}

/// One broken rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// The position of the object at risk, for a rule that is about one.
    pub at: Option<usize>,
}

impl Policy {
    /// A policy of these rules.
    pub fn new(rules: impl IntoIterator<Item = Rule>, max_deleted: Option<usize>) -> Self {
        Self { rules: rules.into_iter().collect(), max_deleted }
    }

    /// Whether the rule is in force.
    pub fn has(&self, rule: Rule) -> bool {
        self.rules.contains(&rule) || (rule == Rule::MaxDeleted && self.max_deleted.is_some())
    }

    /// In the order of [`Rule`].
    #[doc(hidden)]
    pub fn violations(&self, Prediction { doomed, is_stuck, is_partial }: &Prediction) -> Vec<Violation> {
        let of_objects = |rule: Rule, breaks: fn(&Doomed) -> bool| {
            let positions = doomed.iter().enumerate().filter(move |(_, each)| breaks(each));
            positions.map(move |(position, _)| Violation { rule, at: Some(position) })
        };
        let is_oversized =
            self.max_deleted.is_some_and(|max| doomed.iter().filter(|each| !each.resource.is_event()).count() > max);
        let of_all = [(Rule::MaxDeleted, is_oversized), (Rule::Stuck, *is_stuck), (Rule::Partial, *is_partial)];
        of_objects(Rule::Protected, |each| each.protector().is_some())
            .chain(of_objects(Rule::DataLoss, |each| each.data != Data::Safe))
            .chain(of_all.into_iter().filter(|(_, is_broken)| *is_broken).map(|(rule, _)| Violation { rule, at: None }))
            .filter(|violation| self.has(violation.rule))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is an object: `p` protected, `v` on a protected volume, `d` with data, `?` perhaps with data.
    fn violations(objects: &str, rules: &str, max_deleted: Option<usize>) -> String {
        let marked = |is_protected| {
            let mut object = Object::default();
            object.marks.is_protected = is_protected;
            Arc::new(object)
        };
        let doomed = objects.chars().map(|letter| Doomed {
            resource: Arc::default(),
            object: marked(letter == 'p'),
            parent: None,
            volume: Some(marked(letter == 'v')),
            data: [('d', Data::Goes), ('?', Data::MayGo)]
                .iter()
                .find(|each| each.0 == letter)
                .map_or(Data::Safe, |each| each.1),
        });
        let prediction = Prediction { doomed: doomed.collect(), is_stuck: false, is_partial: objects.contains('?') };
        let policy = Policy::new(rules.split_whitespace().map(|rule| rule.parse().unwrap()), max_deleted);
        let describe = |Violation { rule, at }| format!("{rule}{}", at.map(|at| format!("@{at}")).unwrap_or_default());
        Vec::from_iter(policy.violations(&prediction).into_iter().map(describe)).join(" ")
    }

    #[test]
    fn only_the_rules_in_force_are_broken() {
        let table = [
            ("pvd?", "", None, ""),
            ("xpvd", "protected stuck", None, "protected@1 protected@2"),
            ("xpd?", "data-loss partial", None, "data-loss@2 data-loss@3 partial"),
            ("xxx", "protected", Some(3), ""),
            ("xxx", "", Some(2), "max-deleted"),
        ];
        for (objects, rules, max_deleted, expected) in table {
            assert_eq!(violations(objects, rules, max_deleted), expected, "{objects} under {rules}");
        }
    }
}
