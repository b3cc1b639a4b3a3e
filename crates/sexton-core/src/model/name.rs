//! The type of names.

/// A short string. Namespaces, kinds and most names fit inline, so repeating one allocates nothing.
pub type Name = smol_str::SmolStr;
