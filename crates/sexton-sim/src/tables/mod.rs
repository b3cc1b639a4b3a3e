//! Table cases, which run both on the model and on a real API server.

mod collector;
#[cfg(test)]
mod scene;

/// Makes a test on the model of each row of a table.
#[cfg(test)]
macro_rules! cases {
    ($($name:ident: $before:literal $(, $actions:literal => $after:literal)+;)+) => {$(
        #[test]
        fn $name() {
            // The seed chooses latencies, page sizes and concurrency.
            for seed in 0..20 {
                let mut scene = crate::tables::scene::Scene::new(seed, $before);
                $(scene.step($actions, $after);)+
            }
        }
    )+};
}

#[cfg(test)]
collector::collector_tables!(cases);
