//! Gives the input to the guard as the body of a request, in both of its modes.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;
use sexton_core::{Policy, Rule};
use sexton_explain::Explainer;
use sexton_explain::guard::{Mode, OfflineGuard, Options};
use sexton_fuzz::assert_inert;
use tokio::runtime::Runtime;

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster.yaml");

/// The name of the objects in the namespace `vault`, where the user may list nothing.
const HIDDEN_NAME: &str = "unlisted-7f3a";

static GUARD: LazyLock<(Runtime, OfflineGuard)> = LazyLock::new(|| {
    // Without an I/O driver, it can open no socket.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let guard = runtime.block_on(OfflineGuard::new(&Explainer::from_dump(Path::new(CLUSTER)).unwrap()));
    (runtime, guard)
});

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    sexton_fuzz::mutate(buffer, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&GUARD); }, |body: &[u8]| {
    let enforced = match review(Mode::Enforce, body) {
        Ok(answer) => answer,
        Err(fault) => return check_fault(&fault),
    };
    let warned = review(Mode::Warn, body).expect("the mode does not decide what is a review");
    let [enforced, warned] = [enforced, warned].map(|answer| check_answer(body, &answer));
    assert_eq!(warned["allowed"], true, "a guard that only warns refused");
    match enforced["allowed"] == true {
        true => assert_eq!(enforced, warned, "the modes differ over a deletion that both allow"),
        false => assert!(warned["warnings"].is_array(), "no warning of what would be refused"),
    }
});

fn review(mode: Mode, body: &[u8]) -> Result<String, String> {
    let mut options = Options::new(([127, 0, 0, 1], 0).into(), "unused".into(), "unused".into());
    (options.mode, options.policy) = (mode, Policy::new(Rule::NAMED.iter().copied(), Some(4)));
    (options.exempt_users, options.exempt_groups) = (vec!["ci-*-bot".into()], vec!["admins".into()]);
    GUARD.0.block_on(GUARD.1.review(options, body))
}

/// A body can hold a Secret, so an error may take only numbers from it.
fn check_fault(fault: &str) {
    let known = ["this is no AdmissionReview with a request (line , column )", "its oldObject has no valid metadata"];
    assert!(known.contains(&&*fault.replace(|each: char| each.is_ascii_digit(), "")), "{fault:?} may quote the body");
}

/// Returns the answer's `response`.
fn check_answer(body: &[u8], text: &str) -> Value {
    let mut answer: Value = serde_json::from_str(text).expect("the answer is JSON");
    assert!(answer["apiVersion"] == "admission.k8s.io/v1" && answer["kind"] == "AdmissionReview", "{text}");
    let response = answer["response"].take();
    let is_allowed = response["allowed"].as_bool().expect("the answer has a verdict");
    assert_eq!(response["status"]["code"] == 403, !is_allowed, "{text}");
    assert_inert(response["status"]["message"].as_str().unwrap_or_default());
    for warning in response["warnings"].as_array().into_iter().flatten() {
        let warning = warning.as_str().expect("a warning is text");
        assert!(warning.chars().count() <= 256, "the API server would cut {warning:?}");
        assert_inert(warning);
    }

    // The guard skips fields that it does not read, so it takes some bodies that a `Value` cannot hold.
    let Ok(review) = serde_json::from_slice::<Value>(body) else { return response };
    let Some(request) = review.get("request").filter(|request| request.is_object()) else { return response };
    assert_eq!(response["uid"], request["uid"]);
    assert!(is_allowed || request["operation"] == "DELETE", "it refused what is no deletion");
    let asked = request.to_string();
    assert!(!text.contains(HIDDEN_NAME) || asked.contains(HIDDEN_NAME) || asked.contains("vault"), "it leaks: {text}");
    response
}
