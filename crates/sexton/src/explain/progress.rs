//! A line on standard error while reading takes long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sexton_explain::Explainer;

use super::output::note;

/// A terminal's line is redrawn. A log gets a new line each time, so it gets fewer.
const TERMINAL_INTERVAL: Duration = Duration::from_millis(300);
const LOG_INTERVAL: Duration = Duration::from_secs(3);

/// Waits for the answer to one of `explainer`'s questions.
pub(super) async fn with_progress<T>(explainer: &Explainer, question: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
    let line = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let mut question = std::pin::pin!(question);
    loop {
        let interval = if line.is_hidden() { LOG_INTERVAL } else { TERMINAL_INTERVAL };
        match (tokio::time::timeout(interval, &mut question).await, explainer.progress()) {
            (Ok(answer), _) => return answer,
            (_, Some(progress)) if line.is_hidden() => note(&format!("{progress}\n")),
            (_, progress) => line.set_message(progress.map(|progress| progress.to_string()).unwrap_or_default()),
        }
    }
}
