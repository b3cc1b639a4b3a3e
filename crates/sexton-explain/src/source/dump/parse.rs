//! Parses a file's documents as a stream. Each object is reduced as soon as it ends, so a list is never held whole.

use std::cell::Cell;
use std::io::{BufReader, Read};
use std::{fmt, panic, thread};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

use super::error::{DumpError, MAX_DEPTH, MAX_FILE_BYTES, MAX_OBJECT_BYTES, Problem};
use super::record::Record;
use super::text::{Documents, Format};
use crate::json::text;

/// Unoptimised, the YAML parser overflows a thread's usual stack well before the limit on nesting.
const PARSER_STACK_BYTES: usize = 32 << 20;

pub(super) enum Node {
    Object(Record),
    List(List),
    /// The JSON of an object without a kind. A list such as a PodList has it, but perhaps only after its items.
    Kindless(String),
    Invalid(Problem),
    Null,
    /// It is valid YAML or JSON, but nothing of Kubernetes.
    Foreign,
}

impl Node {
    /// Gives an item the kind that its list has.
    pub(super) fn with_kind(self, of: Option<&(String, String)>) -> Self {
        match (self, of) {
            (Self::Kindless(json), Some((api_version, kind))) => {
                Record::new(api_version, kind, serde_json::from_str(&json).unwrap_or_default())
                    .map_or_else(Self::Invalid, Self::Object)
            }
            (node, _) => node,
        }
    }

    /// `None` for an empty document. `line` is where it began.
    pub(super) fn into_record(self, line: u64) -> Result<Option<Record>, Problem> {
        match self {
            Self::Object(record) => Ok(Some(record)),
            Self::Null => Ok(None),
            Self::Kindless(_) => Err(Problem::NoKind(line)),
            Self::Invalid(problem) => Err(problem),
            Self::List(_) | Self::Foreign => Err(Problem::NoObject(line)),
        }
    }
}

#[derive(Default)]
pub(super) struct List {
    /// The `apiVersion` and `kind` of the items, if the list is of one kind.
    pub(super) of: Option<(String, String)>,
    pub(super) has_more_pages: bool,
    pub(super) items: Vec<Node>,
}

/// Runs work that parses the input of this name.
pub(super) fn with_large_stack<T: Send>(
    name: &str,
    work: impl FnOnce() -> Result<T, DumpError> + Send,
) -> Result<T, DumpError> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, work);
        let parser = parser.map_err(|error| Problem::Io(error).in_file(name))?;
        parser.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

/// Gives `on_document` each document with its first line.
pub(super) fn read(
    input: impl Read,
    duplicate_keys: DuplicateKeyPolicy,
    mut on_document: impl FnMut(Node, u64) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let object_bytes = Cell::new(0);
    let (mut documents, seed) = (Documents::new(input, &object_bytes), NodeSeed(&object_bytes));
    while let Some((format, line)) = documents.next()? {
        let nodes = match format {
            Format::Json => {
                read_json(&mut documents, seed).map_err(|error| syntax("JSON", line, error.line() as u64, &error))
            }
            Format::Yaml => {
                let options = yaml_options(duplicate_keys, documents.is_short());
                serde_saphyr::with_deserializer_from_reader_with_options(&mut documents, options, |yaml| {
                    seed.deserialize(yaml)
                })
                .map(|node| vec![node])
                .map_err(|error| yaml_problem(line, &error))
            }
        };
        documents.problem.take().map_or(nodes, Err)?.into_iter().try_for_each(|node| on_document(node, line))?;
    }
    Ok(())
}

/// Several values may follow each other.
fn read_json(input: impl Read, seed: NodeSeed) -> serde_json::Result<Vec<Node>> {
    let (mut json, mut nodes) = (serde_json::Deserializer::from_reader(BufReader::new(input)), Vec::new());
    while let Err(error) = json.end() {
        if error.is_io() {
            return Err(error);
        }
        nodes.push(seed.deserialize(&mut json)?);
    }
    Ok(nodes)
}

fn yaml_options(duplicate_keys: DuplicateKeyPolicy, is_short: bool) -> serde_saphyr::Options {
    // The limits on aliases count nodes, so one long string could be repeated a million times. This counts each copy.
    let max_text_bytes = if is_short { MAX_OBJECT_BYTES } else { MAX_FILE_BYTES };
    serde_saphyr::options! {
        // Sizes are limited for each object instead. The limits on aliases stay.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::try_from(max_text_bytes).unwrap_or(usize::MAX),
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: duplicate_keys,
        // Other tools than kubectl leave a name such as `no` or `y` unquoted.
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        // A dump can hold Secrets, so errors quote no lines.
        with_snippet: false,
    }
}

fn yaml_problem(first_line: u64, error: &serde_saphyr::Error) -> Problem {
    use serde_saphyr::Error::{AliasError, Budget};

    let line = error.location().map_or(1, |at| at.line());
    match error {
        AliasError { error, .. } => yaml_problem(first_line, error),
        Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => Problem::AliasesTooLarge(first_line),
        Budget { breach: BudgetBreach::Depth { .. }, .. } => Problem::TooDeep(first_line + line.saturating_sub(1)),
        // The default wording advises on the library's options.
        _ => syntax("YAML", first_line, line, &error.render_with_formatter(&UserMessageFormatter)),
    }
}

/// A parser counts lines from the start of the document, and the user from that of the file.
fn syntax(format: &'static str, first_line: u64, line_in_document: u64, error: &impl fmt::Display) -> Problem {
    let (message, line) = (error.to_string(), first_line + line_in_document.saturating_sub(1));
    match message.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => Problem::TooDeep(line),
        reason => Problem::Syntax { format, line, reason: reason.into() },
    }
}

/// Holds the count of bytes since an object last ended.
#[derive(Clone, Copy)]
struct NodeSeed<'a>(&'a Cell<u64>);

impl<'de> DeserializeSeed<'de> for NodeSeed<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! foreign_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E: de::Error>(self, _: $type) -> Result<Node, E> {
            Ok(Node::Foreign)
        })*
    };
}

impl<'de> Visitor<'de> for NodeSeed<'_> {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    foreign_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut list = List::default();
        while let Some(node) = entries.next_element_seed(self)? {
            list.items.push(node);
        }
        Ok(Node::List(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let (mut fields, mut items) = (Map::new(), None);
        while let Some(key) = entries.next_key::<String>()? {
            if key == "items" {
                items = Some(entries.next_value_seed(self)?);
            } else {
                fields.insert(key, entries.next_value()?);
            }
        }
        let node = classify(fields.into(), items);
        if matches!(node, Node::Object(_) | Node::Kindless(_)) {
            self.0.set(0);
        }
        Ok(node)
    }
}

fn classify(object: Value, items: Option<Node>) -> Node {
    let (api_version, kind) = (text(&object["apiVersion"]).to_owned(), text(&object["kind"]).to_owned());
    let has_name = !object["metadata"]["name"].is_null();
    if let Some(item_kind) = kind.strip_suffix("List").filter(|_| !has_name) {
        return Node::List(List {
            of: (!item_kind.is_empty()).then(|| (api_version, item_kind.into())),
            has_more_pages: !text(&object["metadata"]["continue"]).is_empty(),
            items: match items {
                Some(Node::List(list)) => list.items,
                Some(Node::Null) | None => Vec::new(),
                Some(other) => vec![other],
            },
        });
    }
    match (api_version.is_empty(), kind.is_empty(), items) {
        (false, false, _) if has_name => {
            Record::new(&api_version, &kind, object).map_or_else(Node::Invalid, Node::Object)
        }
        // What `jq '{items}'` leaves.
        (true, true, Some(Node::List(list))) if !has_name => Node::List(list),
        (true, true, None) if object.as_object().is_some_and(Map::is_empty) => Node::Null,
        (false, true, _) => Node::Kindless(object.to_string()),
        _ if has_name => Node::Kindless(object.to_string()),
        _ => Node::Foreign,
    }
}
