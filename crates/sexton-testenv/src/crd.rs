//! CustomResourceDefinitions, from files to an API server that serves them.

mod documents;
mod files;
mod install;

use std::path::PathBuf;

use serde_json::Value;

pub(crate) use self::files::{documents_under, read};
pub(crate) use self::install::install;
use crate::Error;

/// Stands for the file of an object that the builder was given as a value.
pub(crate) const FROM_CODE: &str = "a value given to the builder";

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
