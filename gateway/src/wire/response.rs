//! Where a backend's head and body end. The parsing is `httparse`'s, and the limits are Pingora's.

#[cfg(test)]
mod reading;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;

use evenkeel_policy::Framing;
use evenkeel_policy::message::Fields;
use http::StatusCode;
use httparse::{Header, ParserConfig, Status};

const MAX_FIELDS: usize = 256;
const MAX_HEAD_BYTES: usize = 1 << 20;
const MAX_CHUNK_LINE_BYTES: usize = 8 << 10;
const MAX_TRAILER_BYTES: usize = 64 << 10;

pub struct Head<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
    /// No value holds a line break.
    pub fields: &'a [Header<'a>],
    is_http11: bool,
}

#[derive(Debug, PartialEq)]
pub struct InvalidHead;

/// Calls `take` on the head that `input` begins with. Returns its result and the head's length, or
/// `None` if the head is incomplete.
pub fn with_head<T>(
    input: &[u8],
    take: impl FnOnce(&Head<'_>) -> T,
) -> Result<Option<(T, usize)>, InvalidHead> {
    if input.is_empty() {
        return Ok(None);
    }
    let mut space = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let (mut response, mut parser) = (httparse::Response::new(&mut []), ParserConfig::default());
    parser.allow_spaces_after_header_name_in_responses(true);
    parser.allow_obsolete_multiline_headers_in_responses(true);
    let length = match parser.parse_response_with_uninit_headers(&mut response, input, &mut space) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
        _ => return Err(InvalidHead),
    };
    let head = Head {
        status: response.code.and_then(|code| code.try_into().ok()).ok_or(InvalidHead)?,
        reason: response.reason.unwrap_or_default(),
        fields: response.headers,
        is_http11: response.version == Some(1),
    };
    if !head.fields.iter().any(|field| memchr::memchr(b'\n', field.value).is_some()) {
        return Ok(Some((take(&head), length)));
    }
    let values: Vec<_> = head.fields.iter().map(|field| unfolded(field.value)).collect();
    let lines = head.fields.iter().zip(&values);
    let fields: Vec<_> = lines.map(|(field, value)| Header { name: field.name, value }).collect();
    Ok(Some((take(&Head { fields: &fields, ..head }), length)))
}

/// RFC 9112, section 5.2.
fn unfolded(value: &[u8]) -> Vec<u8> {
    let lines = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(&b' ')
}

impl Head<'_> {
    /// Whether the backend will take another request, and has left no doubt where this response ends.
    pub fn keeps_alive(&self) -> bool {
        let says = |option| self.fields.has_item("connection", option);
        // HTTP/1.0 has no chunks (RFC 9112, section 6.1).
        let is_plain = || self.fields.value("transfer-encoding").is_none();
        !says("close") && (self.is_http11 || (says("keep-alive") && is_plain()))
    }
}

/// Takes the framing off a body.
pub struct BodyDecoder {
    state: State,
    is_exact: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// This many bytes of the body are left.
    Length(u64),
    UntilClose,
    ChunkLine,
    ChunkData(u64),
    ChunkEnd,
    /// This many bytes of the trailers have been skipped.
    Trailers(usize),
    Done,
}

#[derive(Default)]
pub struct Decoded {
    /// How many bytes of the body now stand at the start of the input.
    pub data: usize,
    /// The input from here on is to be given again, with more after it.
    pub consumed: usize,
    /// What is wrong with the input after that data, in Pingora's words.
    pub fault: Option<&'static str>,
}

impl BodyDecoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::NoBody { .. } | Framing::Length(0) => State::Done,
            Framing::Length(length) => State::Length(length),
            Framing::Chunked => State::ChunkLine,
            Framing::UntilClose => State::UntilClose,
        };
        Self { state, is_exact: state != State::UntilClose }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether the body itself said where it ends, beyond doubt.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// The backend has closed. Returns whether that ends the body, rather than cutting it short.
    pub fn ends_on_close(&mut self) -> bool {
        if self.state == State::UntilClose {
            self.state = State::Done;
        }
        self.is_done()
    }

    /// Gathers the body's bytes at the start of `input`. Once it is done, it consumes no more.
    pub fn decode(&mut self, input: &mut [u8]) -> Decoded {
        let mut decoded = Decoded::default();
        while decoded.consumed < input.len() {
            match self.step(&input[decoded.consumed..]) {
                Ok(Step::Data(count)) => {
                    if decoded.data != decoded.consumed {
                        input.copy_within(decoded.consumed..decoded.consumed + count, decoded.data);
                    }
                    decoded.data += count;
                    decoded.consumed += count;
                }
                Ok(Step::Framing(count)) => decoded.consumed += count,
                Ok(Step::Wait) => break,
                Err(fault) => return Decoded { fault: Some(fault), ..decoded },
            }
        }
        decoded
    }

    /// `input` is not empty.
    fn step(&mut self, input: &[u8]) -> Result<Step, &'static str> {
        const BAD_CHUNK: &str = "InvalidChunk";
        const BAD_TRAILER: &str = "InvalidTrailerEnd";
        let count_down = |left: u64, more: fn(u64) -> State, after| {
            let count = left.min(input.len() as u64);
            (if count == left { after } else { more(left - count) }, Step::Data(count as usize))
        };
        let step;
        (self.state, step) = match self.state {
            State::Length(left) => count_down(left, State::Length, State::Done),
            State::ChunkData(left) => count_down(left, State::ChunkData, State::ChunkEnd),
            State::UntilClose => (State::UntilClose, Step::Data(input.len())),
            State::ChunkLine => match httparse::parse_chunk_size(input) {
                Ok(Status::Complete((line, size))) => {
                    // `httparse` takes a line with no digit for the last chunk.
                    self.is_exact &= input[0].is_ascii_hexdigit();
                    let next = if size == 0 { State::Trailers(0) } else { State::ChunkData(size) };
                    (next, Step::Framing(line))
                }
                Ok(Status::Partial) if input.len() <= MAX_CHUNK_LINE_BYTES => {
                    return Ok(Step::Wait);
                }
                _ => return Err(BAD_CHUNK),
            },
            State::ChunkEnd => match input {
                [b'\r', b'\n', ..] => (State::ChunkLine, Step::Framing(2)),
                [b'\r'] => return Ok(Step::Wait),
                _ => return Err(BAD_CHUNK),
            },
            State::Trailers(skipped) => {
                let line = memchr::memchr2(b'\r', b'\n', input).unwrap_or(input.len());
                match input[line..] {
                    _ if skipped + line > MAX_TRAILER_BYTES => return Err(BAD_TRAILER),
                    [b'\r', b'\n', ..] if line == 0 => (State::Done, Step::Framing(2)),
                    [b'\r', b'\n', ..] => {
                        (State::Trailers(skipped + line), Step::Framing(line + 2))
                    }
                    [] | [b'\r'] => return Ok(Step::Wait),
                    _ => return Err(BAD_TRAILER),
                }
            }
            State::Done => return Ok(Step::Wait),
        };
        Ok(step)
    }
}

/// What so many bytes at the start of the input are.
enum Step {
    Data(usize),
    Framing(usize),
    Wait,
}
