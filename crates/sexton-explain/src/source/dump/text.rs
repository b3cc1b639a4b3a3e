//! Splits saved output into its YAML and JSON documents. People append several commands' output to one file, with
//! kubectl's warnings between them, and `cluster-info dump` mixes in container logs.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use memchr::memmem;

use super::error::{MAX_OBJECT_BYTES, Problem};

/// A longer line is read in pieces, since a whole dump can be one line of JSON.
const MAX_PIECE_BYTES: usize = 64 << 10;

/// This much of a YAML document is read before it is parsed, to learn whether it is short. Most single objects fit.
const READ_AHEAD_BYTES: usize = 1 << 20;

const LOG_START: &[u8] = b"==== START logs for container ";
const LOG_END: &[u8] = b"==== END logs for container ";

/// How the lines start that kubectl, a shell or Markdown put around a document.
const NOISE: [&str; 8] =
    ["Warning: ", "No resources found", "Error from server", "Cluster info dumped", "$ ", "```", "%YAML", "//"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Json,
    Yaml,
}

/// Reading gives the current document, and ends with it.
pub(super) struct Documents<'a, R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// The bytes read since the parser last finished an object.
    object_bytes: &'a Cell<u64>,
    /// The number of the line that `piece` is of.
    line: u64,
    piece: Vec<u8>,
    is_within_line: bool,
    /// Whether `piece` belongs to the next document.
    is_held_back: bool,
    output: io::Cursor<Vec<u8>>,
    has_ended: bool,
    /// The document's first key, if it is in YAML's block style. Where it comes again, another document begins.
    first_key: Option<Vec<u8>>,
    /// What made a read fail. A parser would report it as a fault of syntax.
    pub(super) problem: Option<Problem>,
}

impl<'a, R: Read> Documents<'a, R> {
    pub(super) fn new(input: R, object_bytes: &'a Cell<u64>) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let input = BufReader::new(decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(input));
        let (line, piece, is_within_line, is_held_back, output, first_key, problem) = Default::default();
        Self {
            input,
            object_bytes,
            line,
            piece,
            is_within_line,
            is_held_back,
            output,
            has_ended: true,
            first_key,
            problem,
        }
    }

    /// Moves to the next document that is not empty, and returns its format and its first line.
    pub(super) fn next(&mut self) -> Result<Option<(Format, u64)>, Problem> {
        loop {
            if !self.next_piece()? {
                return Ok(None);
            }
            if let Some(rest) = after_separator(&self.piece) {
                self.piece = rest.trim_ascii_start().to_vec();
            }
            if !self.piece.trim_ascii().is_empty() && !self.piece.trim_ascii_start().starts_with(b"#") {
                break;
            }
        }
        let (line, mut start) = (self.line, self.piece.clone());
        let key = start.split_inclusive(|byte| *byte == b':').next().filter(|_| start[0].is_ascii_alphabetic());
        (self.first_key, self.has_ended) = (key.map(Vec::from), false);
        self.object_bytes.set(0);
        // KYAML opens with a brace too, so the first key decides.
        let first_content = |text: &[u8]| text.iter().copied().find(|byte| !b"{[ \t\n".contains(byte));
        while first_content(&start).is_none() && start.len() < MAX_PIECE_BYTES && self.advance()? {
            start.extend(&self.piece);
        }
        let is_json = matches!(start.trim_ascii_start()[0], b'{' | b'[')
            && first_content(&start).is_none_or(|byte| b"\"}]".contains(&byte));
        while !is_json && start.len() < READ_AHEAD_BYTES && self.advance()? {
            start.extend(&self.piece);
        }
        self.output = io::Cursor::new(start);
        Ok(Some((if is_json { Format::Json } else { Format::Yaml }, line)))
    }

    /// Right after [`next`](Self::next): whether the document ended within what was read ahead.
    pub(super) fn is_short(&self) -> bool {
        self.has_ended
    }

    /// Reads the next piece of this document, if it has one.
    fn advance(&mut self) -> Result<bool, Problem> {
        let starts_line = !self.is_within_line;
        self.has_ended = self.has_ended || !self.next_piece()?;
        if !self.has_ended && starts_line && self.begins_another_document() {
            (self.has_ended, self.is_held_back) = (true, true);
        }
        self.object_bytes.set(self.object_bytes.get() + self.piece.len() as u64);
        if self.object_bytes.get() > MAX_OBJECT_BYTES {
            return Err(Problem::ObjectTooLarge(self.line));
        }
        Ok(!self.has_ended)
    }

    fn begins_another_document(&self) -> bool {
        after_separator(&self.piece).is_some()
            || match &self.first_key {
                Some(key) => self.piece.starts_with(key) || self.piece.starts_with(b"{"),
                None => self.piece.starts_with(b"apiVersion:"),
            }
    }

    /// Reads the next piece of the file, with a blank line in the place of noise.
    fn next_piece(&mut self) -> Result<bool, Problem> {
        if std::mem::take(&mut self.is_held_back) {
            return Ok(true);
        }
        let starts_line = !self.is_within_line;
        self.piece.clear();
        if !self.extend_piece()? {
            return Ok(false);
        }
        // Files that were joined have a byte order mark at the start of each.
        if starts_line && self.piece.starts_with("\u{feff}".as_bytes()) {
            self.piece.drain(..3);
        }
        let is_log = starts_line && self.piece.starts_with(LOG_START);
        while is_log && memmem::find(&self.piece, LOG_END).is_none() {
            self.piece.drain(..self.piece.len().saturating_sub(LOG_END.len()));
            self.extend_piece()?.then_some(()).ok_or(Problem::EndsInLog)?;
        }
        let is_comment = self.first_key.is_none()
            && [&b"#"[..], b"//"].iter().any(|mark| self.piece.trim_ascii_start().starts_with(mark));
        if is_log || (starts_line && (is_comment || NOISE.iter().any(|noise| self.piece.starts_with(noise.as_bytes()))))
        {
            while self.is_within_line && self.extend_piece()? {
                self.piece.clear();
            }
            self.piece = Vec::from(if is_log { "---\n" } else { "\n" });
        }
        memchr::memchr(0, &self.piece).map_or(Ok(true), |_| Err(Problem::NotText(self.line)))
    }

    /// Appends up to the end of a line, which it spells `\n`. Returns false at the end of the file.
    fn extend_piece(&mut self) -> io::Result<bool> {
        self.line += u64::from(!self.is_within_line);
        let start = self.piece.len();
        self.is_within_line = true;
        while self.is_within_line && self.piece.len() - start < MAX_PIECE_BYTES {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                break;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
            self.piece.extend(&buffer[..length]);
            self.input.consume(length + usize::from(ending.is_some()));
            if ending == Some(b'\r') && self.input.fill_buf()?.starts_with(b"\n") {
                self.input.consume(1);
            }
            self.piece.extend(ending.map(|_| b'\n'));
            self.is_within_line = ending.is_none();
        }
        Ok(self.piece.len() > start)
    }
}

fn after_separator(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"---")
        .or(line.strip_prefix(b"..."))
        .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

impl<R: Read> Read for Documents<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.fill_buf()?.is_empty() {
            match self.advance() {
                Ok(true) => self.output = io::Cursor::new(std::mem::take(&mut self.piece)),
                Ok(false) => return Ok(0),
                Err(problem) => {
                    (self.problem, self.has_ended) = (self.problem.take().or(Some(problem)), true);
                    return Err(io::ErrorKind::InvalidData.into());
                }
            }
        }
        self.output.read(buffer)
    }
}
