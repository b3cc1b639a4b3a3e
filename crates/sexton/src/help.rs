//! The examples at the end of each command's `--help`.

pub(crate) const MAIN: &str = "\
Examples:
  # Find out why a namespace is stuck in Terminating
  sexton why namespace/shop

  # Run a command against a throwaway cluster
  sexton up -- kubectl get namespaces

  # Log what the controllers would delete in the current cluster
  sexton run --dry-run";

pub(crate) const RUN: &str = "\
Examples:
  # Log what would be deleted, and change nothing
  sexton run --dry-run

  # Replace only the garbage collector
  sexton run --controllers garbagecollector

  # Hold cascades that are large or destroy data
  sexton run --max-deleted 500 --fail-on data-loss

  # Look after the cluster of each kubeconfig in a folder
  sexton run --clusters-from-dir clusters --leader-elect=false";

pub(crate) const UP: &str = "\
Examples:
  # Start a cluster, and keep it until Ctrl-C
  sexton up

  # Run an operator's tests with its CRDs installed
  sexton up --crd config/crd/bases -- cargo test

  # Use another version, on which Deployments become available
  sexton up --kubernetes-version 1.33 --workloads --simulate-node";

pub(crate) const ENVTEST: &str = "\
Examples:
  # Run a Go suite, in which deletion then works
  sexton envtest -- go test ./...

  # Print the folder, as `setup-envtest use -p path` does
  sexton envtest --kubernetes-version 1.33

  # Let pods run, and fail if a test leaves objects behind
  sexton envtest --workloads --simulate-node --fail-on-leak -- go test ./...

  # Keep fixtures whose owners are made up
  sexton envtest --controllers=*,-garbagecollector -- go test ./...";

pub(crate) const BINARIES: &str = "\
Examples:
  # Show what is on this machine
  sexton binaries list

  # Download a version, so that `sexton up --offline` works later
  sexton binaries fetch --kubernetes-version 1.33

  # Remove all but two versions
  sexton binaries prune --keep 1.33 --keep 1.34";

#[cfg(unix)]
pub(crate) const BINARIES_LIST: &str = "\
Examples:
  # Show each version with its size and its folder
  sexton binaries list";

#[cfg(unix)]
pub(crate) const BINARIES_FETCH: &str = "\
Examples:
  # Download the default version
  sexton binaries fetch

  # Download another
  sexton binaries fetch --kubernetes-version 1.33";

#[cfg(unix)]
pub(crate) const BINARIES_PRUNE: &str = "\
Examples:
  # Remove all but two versions
  sexton binaries prune --keep 1.33 --keep 1.34

  # Empty the cache
  sexton binaries prune --all";

pub(crate) const WHY: &str = "\
Examples:
  # Find out why a namespace is stuck in Terminating
  sexton why namespace/shop

  # Find out what keeps a pod, in whichever namespace it is
  sexton why pod/web-0 --all-namespaces

  # Group all that is stuck by root cause
  sexton why

  # Write the fixes for one namespace as a script to review
  sexton why --namespace shop --output script

  # Get the causes from a dump, as JSON
  sexton why pvc/data --namespace shop --from must-gather.tar.gz --output json";

pub(crate) const PLAN: &str = "\
Examples:
  # List what would go with a Deployment
  sexton plan deploy/web --namespace shop

  # List what would be left without an owner
  sexton plan deploy/web --cascade orphan

  # See which volumes' data would go with a namespace
  sexton plan namespace/shop

  # Plan several objects as one deletion
  sexton plan deploy,pvc --selector app=db

  # Plan what `helm uninstall` would do
  sexton plan --helm shop

  # In CI: exit 3 if removing these manifests would destroy data
  sexton plan -f removed.yaml --fail-on protected,data-loss --output markdown";

pub(crate) const GUARD: &str = "\
Examples:
  # Warn of deletions that reach a protected object or destroy data
  sexton guard --tls-cert-file tls.crt --tls-private-key-file tls.key --webhook-address :9443

  # Refuse them, and any that take more than 500 objects
  sexton guard --tls-cert-file tls.crt --tls-private-key-file tls.key --mode enforce --fail-on data-loss --max-deleted 500";

pub(crate) const TREE: &str = "\
Examples:
  # Show all that a Deployment owns
  sexton tree deploy/web --namespace shop

  # Show who owns a pod
  sexton tree pod/web-0 --owners

  # Write the graph for Graphviz
  sexton tree deploy/web --output dot";

pub(crate) const SCAN: &str = "\
Examples:
  # Check the whole cluster
  sexton scan

  # Check one namespace, and report deletions that are a minute old
  sexton scan --namespace shop --older-than 1m

  # Check every cluster in the kubeconfig
  sexton scan --all-contexts";

pub(crate) const SNAPSHOT: &str = "\
Examples:
  # Save the cluster, and explain it elsewhere
  sexton snapshot cluster.tar.gz
  sexton why --from cluster.tar.gz

  # Leave out the objects of other namespaces
  sexton snapshot shop.tar.gz --namespace shop";

pub(crate) const MONITOR: &str = "\
Examples:
  # Serve the current cluster's metrics on every interface
  sexton monitor --http-address :10272

  # Watch a fleet, without the namespaces of test runs
  sexton monitor --clusters-from-dir clusters --ignore namespace=ci-*";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  # Complete commands in this shell
  source <(sexton completions bash)";
