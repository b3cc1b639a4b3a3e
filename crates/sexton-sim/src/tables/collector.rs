//! What owner references mean. [`notation`](crate::notation) explains how graphs and actions are written.

/// Gives each of the garbage collector's tables to the macro `$cases`, which makes a test of each row.
///
/// A row is `name: "graph before", "actions" => "graph after", ...;`. This crate runs the rows on its model of the API
/// server, and `sexton-e2e` runs them on a real one.
#[macro_export]
macro_rules! collector_tables {
    ($cases:ident) => {
        mod background {
            $cases! {
                takes_the_whole_tree_and_no_other:
                    "a; b -> a; Secret:c -> b; Role:d -> Secret:c; x; y -> x", "delete a" => "x; y -> x";
                does_not_wait_for_a_blocking_dependent:
                    "a; b+hold -> a!", "delete a" => "b+deleting -> a!", "release b" => "";
                an_owner_held_by_a_finalizer_is_alive:
                    "a+hold; b -> a", "delete a" => "a+deleting; b -> a", "release a" => "";
                a_late_dependent_goes_too:
                    "a", "delete a" => "", "create b -> a" => "";
                a_dependent_can_choose_to_orphan:
                    "a; b+orphan -> a; c -> b", "delete a" => "c";
                a_dependent_can_choose_the_foreground:
                    "a; b+foregroundDeletion -> a; c+hold -> b!",
                    "delete a" => "b+deleting -> a; c+deleting -> b!",
                    "release c" => "";
            }
        }

        mod foreground {
            $cases! {
                without_dependents: "a", "foreground a" => "";
                takes_the_whole_tree: "a; b -> a!; Secret:c -> a; d -> Secret:c!; x", "foreground a" => "x";
                waits_at_every_depth:
                    "a; Secret:b -> a!; c -> Secret:b!; d+hold -> c!",
                    "foreground a" => "a+deleting; Secret:b+deleting -> a!; c+deleting -> Secret:b!; d+deleting -> c!",
                    "release d" => "";
                waits_only_as_far_as_references_block:
                    "a; b -> a!; c -> b; d+hold -> c!", "foreground a" => "c+deleting -> b; d+deleting -> c!";
                a_held_owner_still_loses_its_dependents:
                    "a+hold; b -> a; c -> a!", "foreground a" => "a+deleting";
                takes_dependents_that_come_while_it_waits:
                    "a; b+hold -> a!",
                    "foreground a; create c -> a!" => "a+deleting; b+deleting -> a!",
                    "release b" => "";
            }
        }

        mod orphan {
            $cases! {
                without_dependents: "a", "orphan a" => "";
                frees_only_direct_dependents: "a; b -> a!*; Secret:c -> a; d -> b", "orphan a" => "b; Secret:c; d -> b";
                keeps_other_owners: "a; x; b -> a x!*", "orphan a" => "x; b -> x!*", "delete x" => "";
                finds_a_dependent_made_just_before: "a", "create Secret:b -> a; orphan a" => "Secret:b";
                leaves_a_foreign_finalizer: "a+hold; b -> a", "orphan a" => "a+deleting; b", "release a" => "b";
                frees_a_dependent_that_is_being_deleted: "a; b+hold -> a!", "delete b; orphan a" => "b+deleting";
                reaches_every_namespace:
                    "ClusterRole:a; b -> ClusterRole:a; c@away -> ClusterRole:a", "orphan ClusterRole:a" => "b; c@away";
            }
        }

        mod several_owners {
            $cases! {
                the_last_one_takes_the_dependent:
                    "a; Secret:b; c -> a Secret:b", "delete a" => "Secret:b; c -> Secret:b", "delete Secret:b" => "";
                foreground_spares_what_another_owns: "a; b; c -> a! b!", "foreground a" => "b; c -> b!";
                both_in_the_foreground: "a; b; c -> a! b!", "foreground a; foreground b" => "";
                diamond: "a; b -> a!; c -> a!; d -> b! c!", "foreground a" => "";
            }
        }

        mod dangling {
            $cases! {
                owners_that_never_existed: "x; a -> gone; b -> gone Secret:gone ClusterRole:gone", "" => "x";
                other_references_keep_their_fields_and_order:
                    "a; b; Secret:c; d -> gone b!* lost! a Secret:c!", "" => "a; b; Secret:c; d -> b!* a Secret:c!";
                a_namesake_is_not_the_owner: "a; b -> a'; c -> a", "" => "a; c -> a";
                a_successor_inherits_nothing: "a; b -> a", "delete a; create a'; create c -> a'" => "a'; c -> a'";
                a_wrong_name_condemns_no_sibling: "a; b -> a~name=other; c -> a", "create d -> a" => "a; c -> a; d -> a";
                a_wrong_kind_condemns_no_sibling: "a; b -> a~kind=Secret; c -> a", "create d -> a" => "a; c -> a; d -> a";
            }
        }

        mod cycles {
            $cases! {
                are_not_garbage: "a -> b!; b -> a!; c -> c!", "" => "a -> b!; b -> a!; c -> c!";
                background: "a -> c; b -> a; c -> b", "delete a" => "";
                foreground_pair: "a -> b!; b -> a!", "foreground a" => "";
                foreground_ring_with_a_tail: "a -> c!; Secret:b -> a!; c -> Secret:b!; d -> c!", "foreground a" => "";
                still_wait_for_what_is_outside:
                    "a -> b!; b -> a!; c+hold -> a!",
                    "foreground a" => "a+deleting -> b!; b+deleting -> a(unblocked); c+deleting -> a!",
                    "release c" => "";
                orphan: "a -> b!; b -> a!", "orphan a" => "b";
                own_owner_in_the_foreground: "a -> a!; b -> a!", "foreground a" => "";
                own_owner_orphaning: "a -> a!; b -> a!", "orphan a" => "b";
            }
        }

        mod unknown_kinds {
            $cases! {
                delete_nothing: "a -> Unheard:x", "" => "a -> Unheard:x";
                freeze_the_other_references: "a; b -> a gone Unheard:x", "delete a" => "b -> a gone Unheard:x";
                do_not_stop_orphaning: "a; b -> a Unheard:x", "orphan a" => "b -> Unheard:x";
            }
        }

        mod events {
            $cases! {
                are_never_collected: "a; Event:b -> a; Event:c -> gone", "delete a" => "Event:b -> a; Event:c -> gone";
                never_block: "a; Event:b -> a!", "foreground a" => "Event:b -> a!";
            }
        }

        mod names_that_need_escaping {
            $cases! {
                deleted: "Role:a?b; Role:c#d␣é -> Role:a?b; Role:c; Role:a", "delete Role:a?b" => "Role:a; Role:c";
                looked_up_and_finalized: "Role:x:y?z=1&w; Role:b␣#c -> Role:x:y?z=1&w!", "foreground Role:x:y?z=1&w" => "";
                orphaned: "ClusterRole:a#b; Role:c?d -> ClusterRole:a#b", "orphan ClusterRole:a#b" => "Role:c?d";
                dangling: "Role:a; b -> Role:a?gone", "" => "Role:a";
            }
        }

        $cases! {
            a_cluster_scoped_owner_owns_in_every_scope:
                "ClusterRole:a; ClusterRole:b -> ClusterRole:a; c -> ClusterRole:b; d@away -> ClusterRole:a",
                "delete ClusterRole:a" => "";
        }
    };
}

#[cfg(test)]
pub(super) use collector_tables;
