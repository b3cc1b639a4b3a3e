//! What `sweep` or `teardown` said.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
pub struct Report {
    pub status: i32,
    pub output: String,
    pub log: String,
}

impl Report {
    pub fn of(command: &mut Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), output: text(output.stdout), log: text(output.stderr) }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.output).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// One field of each row, by id.
    fn column(&self, field: &str) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.json()["resources"].as_array().unwrap().iter().map(|row| (text(&row["id"]), text(&row[field]))).collect()
    }

    pub fn verdicts(&self) -> BTreeMap<String, String> {
        self.column("verdict")
    }

    pub fn those(&self, verdict: &str) -> BTreeSet<String> {
        self.verdicts().into_iter().filter(|(_, each)| each == verdict).map(|(id, _)| id).collect()
    }

    /// Each row is an id, its verdict, and words of the reason.
    #[track_caller]
    pub fn assert_has(&self, rows: &[(&String, &str, &str)]) {
        let (verdicts, reasons) = (self.verdicts(), self.column("reason"));
        for (id, verdict, words) in rows {
            let found = verdicts.get(*id).zip(reasons.get(*id));
            let fits = found.is_some_and(|(found, reason)| found == verdict && reason.contains(words));
            assert!(fits, "{id} should be {verdict} ({words}), and is {found:?}");
        }
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        assert!(self.status == 1 && self.output.is_empty() && self.log.contains(words), "{self:?}");
    }
}
