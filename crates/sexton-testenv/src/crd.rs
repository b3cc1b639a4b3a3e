//! Reads CustomResourceDefinitions, and installs them in an API server.

mod files;
mod install;

use std::path::PathBuf;

use serde_json::Value;

pub(crate) use self::files::read;
pub(crate) use self::install::install;
use crate::Error;

#[derive(Debug)]
pub(crate) struct Crd {
    name: String,
    file: PathBuf,
    object: Value,
}

impl Crd {
    pub(crate) fn conversion_webhook(&mut self) -> Option<&mut Value> {
        self.object.pointer_mut("/spec/conversion/webhook/clientConfig")
    }

    fn error(&self, reason: impl std::fmt::Display) -> Error {
        Error::Crd { path: self.file.clone(), reason: format!("{}: {reason}", self.name) }
    }
}
