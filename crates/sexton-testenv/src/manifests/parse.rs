//! Turns a file's bytes into YAML or JSON documents.

use std::{panic, thread};

use serde_json::Value;

/// Schemas nest two levels for each of the object's. This is as deep as the JSON parser goes.
const MAX_DEPTH: usize = 127;
/// Unoptimised, the YAML parser overflows a test thread's 2 MiB well before that depth.
const PARSER_STACK_BYTES: usize = 32 << 20;

/// Decodes UTF-8, or UTF-16 with a byte order mark, which is what PowerShell's `>` writes.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(format!("line {} is not {}", valid.split('\n').count(), encoding.name()));
    }
    if text.contains('\0') {
        return Err("it holds NUL bytes; save it as UTF-8".to_owned());
    }
    // Files joined with `cat` have a byte order mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// Either format is read whatever the file is called; `named_json` only chooses whose error is reported.
pub(super) fn parse(text: &str, named_json: bool) -> Result<Vec<Value>, String> {
    thread::scope(|scope| {
        let parser = thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, || parse_on_this_thread(text, named_json));
        let parser = parser.map_err(|error| format!("cannot start a thread to parse it: {error}"))?;
        parser.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

fn parse_on_this_thread(text: &str, named_json: bool) -> Result<Vec<Value>, String> {
    // JSON goes first, since several values in a row are not YAML.
    let json_error = match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => return Ok(documents),
        Err(error) => error,
    };
    serde_saphyr::from_str_multiple_with_options(text, yaml_options()).map_err(|yaml_error| {
        let starts_like_json =
            text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
        if named_json || starts_like_json {
            format!("invalid JSON: {json_error}")
        } else if text.contains("{{") {
            format!("invalid YAML: {yaml_error}; if it is a template, render it first, as with `helm template`")
        } else {
            format!("invalid YAML: {yaml_error}")
        }
    })
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // The default limits on size are below that of real bundles. Those on aliases stay.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
        },
        // kubectl reads a file mode such as 0644 as octal.
        legacy_octal_numbers: true,
        // Errors give a position and quote no lines: a Secret may stand beside the CRDs.
        with_snippet: false,
    }
}
