//! Why the gateway turns a request or a connection away, and how often it has.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_pool::PerThread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    ProxyProtocol,
    Tls,
    Http2,
    Malformed,
    HeadCut,
    HeadTimeout,
    HeadTooLarge,
    TargetTooLong,
    Target,
    Host,
    Framing,
    TransferCoding,
    Connect,
    Misdirected,
    AmbiguousPath,
    NoRoute,
    InternalRoute,
    Cors,
    RateLimit,
    ConcurrencyLimit,
    AddressDenied,
    BasicAuth,
    Jwt,
    JwksUnavailable,
    AuthDenied,
    AuthFailed,
    BodyTooLarge,
    BodyTimeout,
    NoBackend,
    QueueFull,
    QueueTimeout,
    NoDescriptor,
    CutOff,
}

/// In the order of the variants: the metric's label, the status, and the log's text.
const CAUSES: [(Refusal, &str, u16, &str); 33] = {
    use Refusal::*;
    [
        (ProxyProtocol, "proxy_protocol", 400, "the PROXY header is invalid or not trusted"),
        (Tls, "tls", 400, "the TLS handshake failed"),
        (Http2, "http2", 400, "the client broke the rules of HTTP/2"),
        (Malformed, "malformed", 400, "the request cannot be parsed"),
        (HeadCut, "head_cut", 400, "the connection closed within the head"),
        (HeadTimeout, "head_timeout", 408, "the head exceeds client_timeouts.head"),
        (HeadTooLarge, "head_too_large", 431, "the head exceeds max_header_size or 256 fields"),
        (TargetTooLong, "target_too_long", 414, "the target exceeds 65,000 bytes"),
        (Target, "target", 400, "the target is not a path or an HTTP URL"),
        (Host, "host", 400, "the Host is missing, repeated or invalid"),
        (Framing, "framing", 400, "Content-Length or Transfer-Encoding is invalid"),
        (TransferCoding, "transfer_coding", 501, "the transfer coding is not only chunked"),
        (Connect, "connect", 405, "CONNECT is not served"),
        (Misdirected, "misdirected", 421, "the Host falls under another certificate than the SNI"),
        (
            AmbiguousPath,
            "ambiguous_path",
            400,
            "the path could be read as leaving its route, or as a guarded one",
        ),
        (NoRoute, "no_route", 404, "no route"),
        (InternalRoute, "internal_route", 404, "the route is internal"),
        (Cors, "cors", 403, "cors does not allow the preflight"),
        (RateLimit, "rate_limit", 429, "the client exceeds rate_limit"),
        (ConcurrencyLimit, "concurrency_limit", 429, "the client exceeds concurrency_limit"),
        (AddressDenied, "address_denied", 403, "the client is in deny, or not in allow"),
        (BasicAuth, "basic_auth", 401, "the user or the password is missing or wrong"),
        (Jwt, "jwt", 401, "the bearer token is missing or invalid"),
        (JwksUnavailable, "jwks_unavailable", 503, "the keys of jwt cannot be read"),
        (AuthDenied, "auth_denied", 403, "the auth service did not let the request pass"),
        (AuthFailed, "auth_failed", 500, "the guard could not reach a verdict"),
        (BodyTooLarge, "body_too_large", 413, "the body exceeds max_body_size"),
        (BodyTimeout, "body_timeout", 408, "the client stalled its upload"),
        (NoBackend, "no_backend", 503, "no usable backend is left"),
        (QueueFull, "queue_full", 503, "all backends are at max_conns, and the queue is full"),
        (QueueTimeout, "queue_timeout", 503, "no backend had room within queue.timeout"),
        (NoDescriptor, "no_descriptor", 503, "traffic holds all the file descriptors that it may"),
        (CutOff, "cut_off", 499, "cut off by crl, max_connections or drain_timeout"),
    ]
};

impl Refusal {
    pub fn status(self) -> u16 {
        CAUSES[self as usize].2
    }

    pub fn text(self) -> &'static str {
        CAUSES[self as usize].3
    }
}

#[derive(Default)]
pub struct Refusals(PerThread<Counts>);

/// One thread's count of each cause.
struct Counts([AtomicU64; CAUSES.len()]);

/// The standard library has this only for arrays of up to 32 items.
impl Default for Counts {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; CAUSES.len()])
    }
}

impl Refusals {
    pub fn count(&self, refusal: Refusal) {
        self.0.local().0[refusal as usize].fetch_add(1, Relaxed);
    }

    /// Each cause's text, in the order of [`totals`](Self::totals).
    pub fn descriptions(&self) -> impl Iterator<Item = &'static str> {
        CAUSES.into_iter().map(|(refusal, ..)| refusal.text())
    }

    /// Each cause's label and count.
    pub fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        CAUSES.into_iter().map(|(refusal, label, ..)| {
            (label, self.0.iter().map(|all| all.0[refusal as usize].load(Relaxed)).sum())
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_in_the_order_of_the_variants() {
        assert!(super::CAUSES.iter().enumerate().all(|(index, row)| row.0 as usize == index));
    }
}
