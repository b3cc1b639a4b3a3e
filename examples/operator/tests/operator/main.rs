//! The operator on a real API server. One binary, so that under `cargo test` its tests share a cluster.

mod namespaced;
mod webhooks;

use note_operator::note::{Note, NoteSpec};

type Outcome<T = ()> = Result<T, note_operator::Error>;

fn note(name: &str, text: &str) -> Note {
    Note::new(name, NoteSpec { text: text.into() })
}
