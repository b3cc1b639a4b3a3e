//! Logs, on standard error.

use std::process::ExitCode;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// How much to log: each deletion from 0, each other write and failed read from 3
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u8,

    /// The format of log lines
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    logging_format: Format,
}

impl Args {
    /// With JSON logging, writes a fatal error as a log line, because a log collector expects every line to be JSON.
    pub fn report(&self, outcome: anyhow::Result<ExitCode>) -> anyhow::Result<ExitCode> {
        match outcome {
            Err(error) if self.logging_format == Format::Json => {
                tracing::error!("{error:#}");
                Ok(ExitCode::FAILURE)
            }
            outcome => outcome,
        }
    }

    pub fn install(&self) {
        install(if self.verbosity >= 3 { LevelFilter::DEBUG } else { LevelFilter::INFO }, self.logging_format);
    }
}

/// For commands whose output is not a log.
pub fn warnings_only() {
    install(LevelFilter::WARN, Format::Text);
}

/// For commands without logging flags, whose log is their progress.
pub fn plain() {
    install(LevelFilter::INFO, Format::Text);
}

fn install(level: LevelFilter, format: Format) {
    // Other crates' logs can hold headers, and with them credentials.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("sexton", level));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        Format::Text => registry.with(lines).init(),
        Format::Json => registry.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
}
