//! Foreground deletions that wait for each other.

use std::collections::BTreeMap;

use crate::store::ObjectKey;

/// An owner that must stop waiting for a dependent.
pub(super) struct Cut {
    pub(super) dependent: ObjectKey,
    pub(super) owner: ObjectKey,
}

/// Finds where to cut so that no cycle remains.
///
/// `roots` are the waiting owners, oldest first, and `waits_for` gives those of them that one waits for. Each cycle
/// is cut at the member that a search from the oldest root reaches last, as kube-controller-manager's order has it.
pub(super) fn cuts(roots: &[ObjectKey], waits_for: impl Fn(&ObjectKey) -> Vec<ObjectKey>) -> Vec<Cut> {
    // True while on the path. The path is explicit because a chain can be deeper than any call stack.
    let mut visited: BTreeMap<ObjectKey, bool> = BTreeMap::new();
    let mut cuts = Vec::new();
    for root in roots {
        if visited.contains_key(root) {
            continue;
        }
        visited.insert(root.clone(), true);
        let mut path = vec![(root.clone(), waits_for(root))];
        while let Some((current, rest)) = path.last_mut() {
            let current = current.clone();
            match rest.pop().map(|next| (visited.get(&next).copied(), next)) {
                None => {
                    visited.insert(current, false);
                    path.pop();
                }
                Some((None, next)) => {
                    visited.insert(next.clone(), true);
                    let rest = waits_for(&next);
                    path.push((next, rest));
                }
                Some((Some(true), next)) => {
                    let owner = if next == current { next } else { path[path.len() - 2].0.clone() };
                    cuts.push(Cut { dependent: current, owner });
                }
                Some((Some(false), _)) => {}
            }
        }
    }
    cuts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::KindId;

    #[test]
    fn only_cycles_are_cut() {
        // "ab" means that a waits for b; the cut "ba" that a stops waiting for b.
        let table = [("ab bc", ""), ("ab ac bd cd", ""), ("aa", "aa"), ("ab ba", "ba"), ("ab bc cd db", "dc")];
        let key = |name: &str| ObjectKey { uid: name.into(), kind: KindId::FIRST };
        for (edges, expected) in table {
            let waits_for = |owner: &ObjectKey| {
                edges.split(' ').filter(|edge| key(&edge[..1]) == *owner).map(|edge| key(&edge[1..])).collect()
            };
            let found = cuts(&["a", "b", "c", "d"].map(key), waits_for);
            let found: String =
                found.iter().map(|Cut { dependent, owner }| format!("{}{}", dependent.uid, owner.uid)).collect();
            assert_eq!(found, expected, "{edges}");
        }
    }
}
