//! Supervised tasks, a Kubernetes client, discovery and shared watches for controllers.
