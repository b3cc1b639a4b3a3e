//! The flags that say what runs beside the API server, for both `up` and `envtest`.

use anyhow::{Result, bail};
use sexton_testenv::{Builder, Cluster, Controller};

#[derive(Debug, clap::Args)]
pub(super) struct ClusterFlags {
    /// Which of Sexton's controllers run: `*` for the usual ones, NAME to add one, -NAME to leave one out, or `none`
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,

    /// Also run kube-controller-manager, so that Deployments and Jobs make pods
    #[arg(long)]
    workloads: bool,

    /// Add a node that binds pods and claims, and reports pods as running; no container runs
    #[arg(long)]
    simulate_node: bool,
}

impl ClusterFlags {
    /// `*` includes the controllers that the library runs by default, but for those in `only_if_named`.
    pub(super) fn builder(&self, only_if_named: &[Controller]) -> Result<Builder> {
        let entries = sexton_flags::Selection::new(&self.controllers);
        let is_known = |name: &str| name == "none" || Controller::all_names().any(|names| names.contains(&name));
        if let Some((name, _)) = entries.named().find(|(name, _)| !is_known(name)) {
            let short_names = Vec::from_iter(Controller::all_names().map(|names| *names.get(1).unwrap_or(&names[0])));
            bail!("--controllers: unknown controller {name:?}; choose from {}", short_names.join(", "));
        }
        let is_usual = |name| only_if_named.iter().chain(&Controller::ONLY_IF_NAMED).all(|each| each.name() != name);
        let chosen = Controller::all_names().filter(|names| entries.includes(names, is_usual(names[0])));
        let builder = Cluster::builder().controllers_named(&Vec::from_iter(chosen.map(|names| names[0])));
        let builder = if self.workloads { builder.workloads() } else { builder };
        Ok(if self.simulate_node { builder.simulate_node() } else { builder })
    }

    /// The same flags, to pass on.
    pub(super) fn words(&self) -> Vec<String> {
        let switches = [(self.workloads, "--workloads"), (self.simulate_node, "--simulate-node")];
        let switches = switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned());
        switches.chain([format!("--controllers={}", self.controllers.join(","))]).collect()
    }
}
