//! A real etcd and kube-apiserver with garbage collection, for tests, that leaves nothing behind.
