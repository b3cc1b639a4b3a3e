//! Runs `sexton why --from` on the input, and then one more command that reads dumps.

#![no_main]

// The binary's own modules, so that what is checked is what a user sees.
#[allow(unused_imports)]
#[path = "../../../crates/sexton/src/explain/mod.rs"]
mod explain;
#[allow(dead_code)]
#[path = "../../../crates/sexton/src/help.rs"]
mod help;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use clap::{FromArgMatches, Subcommand};
use rustix::stdio::{dup2_stderr, dup2_stdout};
use serde_json::Value;
use sexton_fuzz::assert_inert;

/// The input's length chooses one, since each reads the dump again. The names are those in the seeds.
const COMMANDS: &[&str] = &[
    "why --older-than=0s",
    "why --older-than=0s -o script",
    "why --older-than=0s -o yaml",
    "why -A ns/shop",
    "why -A deploy/web",
    "why -A pvc/data -o script",
    "scan",
    "tree -A deploy/web",
    "tree -A pod/web --owners -o dot",
    "plan -A ns/shop",
    "plan -A deploy,pvc,crd --all --cascade=foreground -o markdown",
];

/// Sexton's own styles.
const STYLES: [&str; 5] = ["\x1b[0m", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[36m"];

static HARNESS: LazyLock<Harness> = LazyLock::new(|| Harness::new().unwrap());

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    sexton_fuzz::mutate(buffer, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&HARNESS); }, |input: &[u8]| {
    HARNESS.save(input).unwrap();
    let Some(json) = HARNESS.run("why --older-than=0s -o json") else { return };
    let summary: Value = serde_json::from_str(&json).expect("the output is JSON");
    let command = COMMANDS[input.len() % COMMANDS.len()];
    let output = HARNESS.run(command);
    if command.ends_with("yaml") {
        let yaml = output.expect("what can be shown as JSON can be shown as YAML");
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).expect("the output is YAML"), summary);
    }
});

struct Harness {
    runtime: tokio::runtime::Runtime,
    parser: Mutex<clap::Command>,
    input: File,
    /// Standard output and standard error: where they go during a command, and where they went before.
    captured: [File; 2],
    original: [OwnedFd; 2],
}

impl Harness {
    fn new() -> io::Result<Self> {
        // Otherwise every escape sequence would be stripped, a dump's too.
        anstream::ColorChoice::Always.write_global();
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            LazyLock::get(&HARNESS).inspect(|harness| redirect(&harness.original));
            report(panic);
        }));
        Ok(Self {
            // Without an I/O driver, it can open no socket.
            runtime: tokio::runtime::Builder::new_current_thread().enable_time().build()?,
            parser: explain::Command::augment_subcommands(clap::Command::new("sexton")).into(),
            input: tempfile::tempfile()?,
            captured: [tempfile::tempfile()?, tempfile::tempfile()?],
            original: [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?],
        })
    }

    fn save(&self, input: &[u8]) -> io::Result<()> {
        self.input.set_len(input.len() as u64)?;
        self.input.write_all_at(input, 0)?;
        // Ages can count from the file's time, and an input must fail again tomorrow.
        self.input.set_modified(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
    }

    /// Checks all that the command prints, and returns its standard output if it succeeds.
    fn run(&self, command: &str) -> Option<String> {
        // On macOS, opening this path shares the position in the file.
        (&self.input).rewind().unwrap();
        let from = format!("--from=/dev/fd/{}", self.input.as_raw_fd());
        let words = ["sexton"].into_iter().chain(command.split(' ')).chain([&*from]);
        let matches = self.parser.lock().unwrap().try_get_matches_from_mut(words).unwrap();
        let parsed = explain::Command::from_arg_matches(&matches).unwrap();
        redirect(&self.captured);
        let outcome = self.runtime.block_on(explain::run(parsed));
        redirect(&self.original);
        let [output, notes] = self.captured.each_ref().map(|file| take(file).expect("the output is UTF-8"));

        let output = STYLES.iter().fold(output, |text, style| text.replace(style, ""));
        output.split('\n').chain(notes.split('\n')).for_each(assert_inert);
        let has_succeeded = outcome.unwrap() == ExitCode::SUCCESS;
        let has_error = notes.lines().last().is_some_and(|line| line.starts_with("error: "));
        assert!(output.is_empty() == has_error, "{command} must give a report or an error: {output}{notes}");
        assert!(!(has_succeeded && has_error), "{command} hid its failure: {notes}");
        has_succeeded.then_some(output)
    }
}

fn redirect([output, error]: &[impl AsFd; 2]) {
    dup2_stdout(output).and_then(|()| dup2_stderr(error)).unwrap();
}

fn take(mut file: &File) -> io::Result<String> {
    let mut text = String::new();
    file.rewind()?;
    file.read_to_string(&mut text)?;
    file.rewind()?;
    file.set_len(0).map(|()| text)
}
