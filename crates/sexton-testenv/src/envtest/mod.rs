//! `sexton envtest`: a folder for `KUBEBUILDER_ASSETS` whose `etcd` and `kube-apiserver` are wrappers.
//!
//! envtest starts each as it would the real server. The wrapper starts that server with envtest's flags, ends it with
//! the test, and beside kube-apiserver runs the controllers. This is no public API.

mod flags;
mod folder;
mod reports;
mod wrapper;

pub use self::folder::install;
pub(crate) use self::folder::program_behind;
pub use self::reports::{Report, Run, wait_for_reports};
pub use self::wrapper::{Role, Wrapper};
