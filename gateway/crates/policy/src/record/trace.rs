//! W3C trace context (<https://www.w3.org/TR/trace-context-2/>), and which requests are traced.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::TracingConfig;
use rand::RngExt;
use tokio::time::Instant;

use crate::protocol::message::Fields;
use crate::record::traced_request::TracedRequest;

pub const TRACEPARENT: &str = "traceparent";
/// `00-`, 32 digits of the trace, `-`, 16 of the span, `-` and 2 of flags.
const LENGTH: usize = 55;
/// The standard asks that a `tracestate` of this length be kept. Spans go without a longer one.
const MAX_STATE_BYTES: usize = 512;
const SAMPLED_FLAG: u8 = 1;
/// Says that the trace's ID is random, so that samplers further on may decide by the ID.
const RANDOM_FLAG: u8 = 2;

/// Where the spans of a traced request go. `send` runs on a request's thread, and must not block.
pub trait SpanSink: Send + Sync {
    fn send(&self, traced: &TracedRequest<'_>, now: Instant);
}

pub struct Tracer {
    config: TracingConfig,
    pub(crate) sink: Arc<dyn SpanSink>,
    created: Instant,
    /// A second since `created` in the high half, and the parents followed in it in the low.
    followed: AtomicU64,
}

pub struct Trace {
    pub id: u128,
    pub parent: Option<u64>,
    /// The request's. Its low byte is 0, and each attempt's span has its number there.
    pub span: u64,
    pub is_sampled: bool,
    /// The parent had the random flag, which must be passed on. A trace that starts here does not get the flag,
    /// since a receiver that knows only the first level of the standard may refuse it.
    has_random_flag: bool,
    /// The parent's `tracestate`, if the trace is sampled.
    pub state: String,
}

impl Tracer {
    pub fn new(config: TracingConfig, sink: Arc<dyn SpanSink>) -> Self {
        Self { config, sink, created: Instant::now(), followed: AtomicU64::new(0) }
    }

    pub(crate) fn begin(&self, fields: &(impl Fields + ?Sized), now: Instant) -> Box<Trace> {
        let (mut lines, mut rng) = (fields.values_of(TRACEPARENT), rand::rng());
        let given = lines.next().filter(|_| lines.next().is_none()).and_then(parse);
        let span = (rng.random::<u64>() | 0x100) & !0xff;
        let (id, parent, is_sampled) = match given {
            Some((id, parent, flags)) => {
                (id, Some(parent), flags & SAMPLED_FLAG != 0 && self.may_follow(now))
            }
            None => {
                let is_sampled = rng.random::<f64>() * 100.0 < self.config.sample_percent;
                (rng.random::<u128>().max(1), None, is_sampled)
            }
        };
        let has_random_flag = given.is_some_and(|(.., flags)| flags & RANDOM_FLAG != 0);
        let state = if is_sampled && parent.is_some() { state_in(fields) } else { String::new() };
        Box::new(Trace { id, parent, span, is_sampled, has_random_flag, state })
    }

    fn may_follow(&self, now: Instant) -> bool {
        let (start, limit) =
            ((now - self.created).as_secs() << 32, self.config.max_followed_per_second);
        let one_more = |last: u64| {
            Some(last.max(start)).filter(|&count| (count as u32) < limit).map(|count| count + 1)
        };
        self.followed.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }
}

fn state_in(fields: &(impl Fields + ?Sized)) -> String {
    let state = fields.joined("tracestate", ",").filter(|state| state.len() <= MAX_STATE_BYTES);
    state.and_then(|state| String::from_utf8(state.into()).ok()).unwrap_or_default()
}

fn hex<const N: usize>(bytes: [u8; N]) -> const_hex::Buffer<N> {
    let mut digits = const_hex::Buffer::new();
    digits.format(&bytes);
    digits
}

/// Reads a `traceparent`: the trace's ID, the parent's, and the flags.
fn parse(value: &[u8]) -> Option<(u128, u64, u8)> {
    let (head, more) = value.split_first_chunk::<LENGTH>()?;
    let [version] = const_hex::decode_to_array(&head[..2]).ok()?;
    let id = u128::from_be_bytes(const_hex::decode_to_array(&head[3..35]).ok()?);
    let parent = u64::from_be_bytes(const_hex::decode_to_array(&head[36..52]).ok()?);
    let [flags] = const_hex::decode_to_array(&head[53..]).ok()?;
    // A later version may add fields.
    let is_whole = more.is_empty() || version > 0 && more[0] == b'-';
    let is_valid = is_whole
        && !head.iter().any(u8::is_ascii_uppercase)
        && [head[2], head[35], head[52]] == *b"---"
        && version != 0xff
        && id != 0
        && parent != 0;
    is_valid.then_some((id, parent, flags))
}

impl Trace {
    pub fn span_of_attempt(&self, number: u32) -> u64 {
        self.span | u64::from(number as u8)
    }

    /// The flags that the gateway passes on. All that it does not know are cleared, as the standard asks.
    pub fn flags(&self) -> u8 {
        (if self.is_sampled { SAMPLED_FLAG } else { 0 })
            | (if self.has_random_flag { RANDOM_FLAG } else { 0 })
    }

    /// What a backend gets. Past the limit on followed parents it is not sampled, so that a client cannot
    /// force traces on backends either.
    pub(crate) fn traceparent(&self, attempt: u32) -> [u8; LENGTH] {
        let mut value = [b'-'; LENGTH];
        value[..2].copy_from_slice(b"00");
        value[3..35].copy_from_slice(hex(self.id.to_be_bytes()).as_bytes());
        value[36..52].copy_from_slice(hex(self.span_of_attempt(attempt).to_be_bytes()).as_bytes());
        value[53..].copy_from_slice(hex([self.flags()]).as_bytes());
        value
    }
}

/// Makes the `traceparent` that `value` starts with that of another attempt at the same request.
pub fn renumber_traceparent(value: &mut [u8], attempt: u32) {
    if let Some(digits) = value.get_mut(50..52) {
        digits.copy_from_slice(hex([attempt as u8]).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        let trace = Trace {
            id: 0xab,
            parent: None,
            span: 0xc00,
            is_sampled: true,
            has_random_flag: true,
            state: String::new(),
        };
        let mut value = trace.traceparent(1);
        renumber_traceparent(&mut value, 2);
        assert_eq!(parse(&value), Some((0xab, 0xc02, 3)));
        let text = String::from_utf8(value.into()).unwrap();
        assert!(parse(format!("01{}-more", &text[2..]).as_bytes()).is_some());
        for invalid in [
            format!("{text}-more"),
            format!("ff{}", &text[2..]),
            text.to_uppercase(),
            text.replace("ab", "00"),
            text[1..].into(),
        ] {
            assert_eq!(parse(invalid.as_bytes()), None, "{invalid}");
        }
    }
}
