//! The generator of requests and responses.

use std::fmt;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// How much of a body without a length has been read when this refuses it depends on when its pieces arrive.
const LIMITED_ROUTE: &str = "max_body_size: 500";
const ROUTES: [&str; 9] = [
    "",
    LIMITED_ROUTE,
    "buffer: {request: never, response: never}",
    "auth: {pool: auth, path: /, copy_headers: [X-User]}",
    "basic_auth: {file: users}",
    "files: {root: .}",
    "compression: true",
    "request_headers: {set: {X-Set: a, Accept: b}, remove: [Cookie]}",
    "response_headers: {set: {X-Set: a, Server: b}, remove: [Set-Cookie]}",
];
const METHODS: [&str; 8] = ["GET", "GET", "GET", "HEAD", "POST", "PUT", "OPTIONS", "PURGE"];
const TARGET_ENDS: [&str; 8] =
    ["", "/", "?", "?a=b&c[]=%2F", "/%41%zz", "//a;b=c", "/./a", "/{a}|^\\"];
const REQUEST_FIELDS: [(&str, &str); 14] = [
    ("Accept", "*/*"),
    ("accept", "text/html, a/b"),
    ("Cookie", "a=1"),
    ("COOKIE", "b=2"),
    ("User-Agent", "caf\u{e9} \"1\""),
    ("Referer", "http://a/?b"),
    ("X-Empty", ""),
    ("X_Forwarded_For", "192.0.2.9"),
    ("X-Forwarded-For", "192.0.2.1, 127.0.0.9"),
    ("X-Forwarded-Proto", "https"),
    ("Forwarded", "for=192.0.2.2"),
    ("TE", "trailers"),
    ("Trailer", "X-Sum"),
    ("Proxy-Authorization", "Basic YTpi"),
];
const HTTP1_FIELDS: [(&str, &str); 5] = [
    ("Connection", "Keep-Alive"),
    ("connection", "close"),
    ("Keep-Alive", "timeout=5"),
    ("Proxy-Connection", "keep-alive"),
    ("X-Padded", " \ta \t"),
];
const ODD_LINES: [&str; 12] = [
    "Host: other",
    "Host : other",
    "X-Folded: a\r\n b",
    "Content-Length: +0",
    "Content-Length: 0, 0",
    "Content-Length: 0\r\nContent-Length: 0",
    "Transfer-Encoding: gzip",
    "Connection: Accept, Cookie",
    "Upgrade: h2c",
    "Expect: nothing",
    ": no name",
    "no colon",
];
const STATUS_LINES: [&str; 12] = [
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 Fine, thanks",
    "HTTP/1.1 201 ",
    "HTTP/1.1 200",
    "HTTP/1.0 200 OK",
    "HTTP/1.1 204 No Content",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 404 Not Found",
    "HTTP/1.1 503 Busy",
    "HTTP/1.1 799 Unheard Of",
];
const RESPONSE_LINES: [&str; 11] = [
    "Server: origin",
    "Date: Thu, 01 Jan 1970 00:00:00 GMT",
    "Set-Cookie: a=1",
    "set-cookie: b=2",
    "X-Empty:",
    "X-Spaced : caf\u{e9}\t",
    "X-Folded: a\r\n\tb",
    "Keep-Alive: timeout=60",
    "Proxy-Connection: keep-alive",
    "Upgrade: h2",
    "endpoint-load-metrics: TEXT cpu_utilization=0.5",
];
/// A response has one at most, since Pingora reads only the first.
const CONNECTION_LINES: [&str; 3] =
    ["Connection: keep-alive", "Connection: x, Close", "Connection: X-Hop\r\nX-Hop: 1"];
const INTERIM_HEADS: [&str; 2] =
    ["HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"];
const BAD_HEADS: [&str; 10] = [
    "",
    "HTTP/1.1 200 OK\r\nContent-Le",
    "SSH-2.0-server\r\n\r\n",
    "HTTP/1.1 99 Low\r\n\r\n",
    "HTTP/1.1 099 Low\r\n\r\n",
    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n",
    "HTTP/1.1 200 OK\r\nno colon\r\n\r\n",
    "HTTP/1.1 200 OK\r\nX: a\0b\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
];
const BAD_CHUNKS: [&str; 6] =
    ["", "5\r\nab", "g\r\n", "1\r\nabc\r\n0\r\n\r\n", "10000000000000000\r\n", "0\r\nX: a"];
/// What a later client would get if the connection were used again.
const SURPLUS: &str = "HTTP/1.1 200 OK\r\nX-Answer-To: nobody\r\nContent-Length: 0\r\n\r\n";

/// One client's requests, one after another, to one backend.
pub struct Case {
    pub is_http2: bool,
    pub route: &'static str,
    pub keepalive: bool,
    pub exchanges: Vec<Exchange>,
}

#[derive(Clone)]
pub struct Exchange {
    pub id: String,
    pub request: Request,
    pub response: Response,
}

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub target: String,
    pub fields: Vec<(&'static str, String)>,
    pub body: Pieces,
    pub as_http1: Pieces,
    /// It may be malformed, or one that the fast path declines.
    pub is_odd: bool,
}

#[derive(Clone)]
pub struct Response {
    pub pieces: Pieces,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exact,
    /// The backend stays connected, but must get no further request.
    Doubtful,
    Closes,
    /// The body is cut short or malformed, and the backend closes.
    BrokenBody,
}

/// Bytes, in the pieces that they are sent in.
#[derive(Clone)]
pub struct Pieces(pub Vec<Vec<u8>>);

impl Case {
    pub fn generate(number: usize, rng: &mut StdRng) -> Self {
        let (is_http2, count) = (rng.random_bool(0.3), rng.random_range(2..=5));
        let route = one_of(&ROUTES, rng);
        let exchanges = (1..=count).map(|turn| {
            let id = format!("{number}/{turn}");
            let is_odd = !is_http2 && turn == count && rng.random_bool(0.7);
            let request = Request::generate(&id, route, is_http2, is_odd, rng);
            let response = if !is_odd && rng.random_bool(0.1) {
                Response {
                    pieces: Pieces::cut(one_of(&BAD_HEADS, rng), rng),
                    ending: Ending::Closes,
                }
            } else {
                Response::generate(&id, request.method == "HEAD", rng)
            };
            Exchange { id, request, response }
        });
        let exchanges = exchanges.collect();
        Self { is_http2, route, keepalive: rng.random_bool(0.9), exchanges }
    }
}

impl Request {
    fn generate(id: &str, route: &str, is_http2: bool, is_odd: bool, rng: &mut StdRng) -> Self {
        let (method, target) =
            (one_of(&METHODS, rng), format!("/{id}{}", one_of(&TARGET_ENDS, rng)));
        let mut fields = vec![("X-Request-Id", id.to_owned())];
        let own_fields = HTTP1_FIELDS.choose(rng).filter(|_| !is_http2);
        let chosen = some_of(&REQUEST_FIELDS, rng).into_iter().chain(own_fields.copied());
        fields.extend(chosen.map(|(name, value)| (name, value.to_owned())));
        let body = (!is_odd && rng.random_bool(0.4)).then(|| body(rng));
        let lacks_length = body.is_some() && route != LIMITED_ROUTE && rng.random_bool(0.4);
        match &body {
            Some(_) if lacks_length && is_http2 => {}
            Some(_) if lacks_length => fields.push(("Transfer-Encoding", "Chunked".into())),
            Some(body) => fields.push(("Content-Length", body.len().to_string())),
            None => {}
        }
        if body.is_some() && rng.random_bool(0.2) {
            fields.push(("Expect", "100-continue".into()));
        }
        if route.starts_with("compression") && rng.random_bool(0.8) {
            fields.push(("Accept-Encoding", "gzip".into()));
        }
        if route.starts_with("basic_auth") && (body.is_some() || rng.random_bool(0.8)) {
            fields.push(("Authorization", "Basic YW5uOnNlY3JldA==".into()));
        }

        let mut lines = vec![format!("{method} {target} HTTP/1.1"), "Host: App.test:80".into()];
        lines.extend(fields.iter().map(|(name, value)| format!("{name}: {value}")));
        let mut lines: Vec<_> = lines.into_iter().map(String::into_bytes).collect();
        if is_odd {
            // Any byte but a line break, which could leave the head without an end.
            let byte = Some(rng.random()).filter(|&byte| byte != b'\n').unwrap_or(0);
            match rng.random_range(0..5) {
                0 => lines.push(one_of(&ODD_LINES, rng).into()),
                1 => lines.push([b"X-", &[byte][..], b"a: b"].concat()),
                2 => lines.push([b"X-Odd: a", &[byte][..], b"b"].concat()),
                3 => lines[1].insert(9, byte),
                _ => lines[0].insert(method.len() + 1 + target.len(), byte),
            }
        }
        let line_end = if rng.random_bool(0.9) { &b"\r\n"[..] } else { b"\n" };
        let (start, body) = (one_of(&["", "", "", "\r\n"], rng), body.unwrap_or_default());
        let framed = if lacks_length { chunks(&body, rng) + "0\r\n\r\n" } else { body.clone() };
        let whole =
            [start.as_bytes(), &lines.join(line_end), line_end, line_end, framed.as_bytes()];
        let (as_http1, body) = (Pieces::cut(whole.concat(), rng), Pieces::cut(body, rng));
        Self { method, target, fields, body, as_http1, is_odd }
    }
}

impl Response {
    fn generate(id: &str, is_head: bool, rng: &mut StdRng) -> Self {
        let (status_line, body) = (one_of(&STATUS_LINES, rng), body(rng));
        let mut lines = vec![status_line.to_owned(), format!("X-Answer-To: {id}")];
        lines.extend(rng.random_bool(0.8).then(|| "Content-Type: text/plain".into()));
        lines.extend(some_of(&RESPONSE_LINES, rng).into_iter().map(String::from));
        lines.extend(rng.random_bool(0.4).then(|| one_of(&CONNECTION_LINES, rng).into()));
        let (length, chunked) =
            (format!("Content-Length: {}", body.len()), "Transfer-Encoding: chunked".to_owned());
        let last_chunk = one_of(&["0\r\n\r\n", "000;a\r\n\r\n", "0\r\nX-Sum: 1\r\n\r\n"], rng);
        let (framing, body, mut ending) = match rng.random_range(0..14) {
            0..5 => (length, body, Ending::Exact),
            5 => (format!("{length}\r\n{length}"), body, Ending::Exact),
            6..10 => (chunked, chunks(&body, rng) + last_chunk, Ending::Exact),
            10 => (length + "\r\n" + &chunked, chunks(&body, rng) + last_chunk, Ending::Exact),
            11 => ("X-Framing: none".into(), body, Ending::Closes),
            12 => (length + "1", body, Ending::BrokenBody),
            _ => (chunked, chunks(&body, rng) + one_of(&BAD_CHUNKS, rng), Ending::BrokenBody),
        };
        lines.push(framing);
        let line_end = if rng.random_bool(0.9) { "\r\n" } else { "\n" };
        let interim = if rng.random_bool(0.2) { some_of(&INTERIM_HEADS, rng) } else { Vec::new() };
        let mut whole = interim.concat() + &lines.join(line_end) + line_end + line_end;
        if !is_head && !["204", "304"].iter().any(|status| status_line.contains(status)) {
            whole += &body;
        } else {
            ending = Ending::Exact;
        }
        let mut pieces = Pieces::cut(whole, rng);
        if ending == Ending::Exact && rng.random_bool(0.15) {
            // In the same packet. What comes later, nobody can tell from the next response.
            pieces.0.last_mut().unwrap().extend(SURPLUS.as_bytes());
            ending = Ending::Doubtful;
        }
        Self { pieces, ending }
    }
}

impl Pieces {
    /// Most cuts fall near an end, where the framing is.
    fn cut(bytes: impl Into<Vec<u8>>, rng: &mut StdRng) -> Self {
        let (mut rest, mut pieces) = (bytes.into(), Vec::new());
        for reach in some_of(&[4, 12, 200, usize::MAX], rng) {
            if rest.len() > 1 {
                let distance = rng.random_range(1..rest.len().min(reach));
                let at = if rng.random_bool(0.5) { distance } else { rest.len() - distance };
                pieces.insert(0, rest.split_off(at));
            }
        }
        pieces.insert(0, rest);
        Self(pieces)
    }

    /// Stops at an error: the gateway may have answered already.
    pub async fn send(&self, socket: &mut (impl AsyncWrite + Unpin)) {
        for (index, piece) in self.0.iter().enumerate() {
            if index > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            if socket.write_all(piece).await.is_err() || socket.flush().await.is_err() {
                break;
            }
        }
    }
}

fn one_of<T: Copy>(choices: &[T], rng: &mut StdRng) -> T {
    *choices.choose(rng).unwrap()
}

fn some_of<T: Copy>(choices: &[T], rng: &mut StdRng) -> Vec<T> {
    let count = rng.random_range(0..=4);
    choices.sample(rng, count).copied().collect()
}

/// The sizes lie on both sides of the drivers' buffers.
fn body(rng: &mut StdRng) -> String {
    let length = one_of(&[0, 1, 1, 20, 20, 20, 1_000, 1_000, 5_000, 70_000, 200_000], rng);
    "0\r\n\r\nabcdef".chars().cycle().skip(rng.random_range(0..11)).take(length).collect()
}

fn chunks(mut body: &str, rng: &mut StdRng) -> String {
    let mut encoded = String::new();
    while !body.is_empty() {
        let chunk;
        (chunk, body) = body.split_at(rng.random_range(1..=body.len()));
        encoded +=
            &format!("{:x}{}\r\n{chunk}\r\n", chunk.len(), one_of(&["", "", ";a=b", " "], rng));
    }
    encoded
}

impl fmt::Display for Pieces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece.len() {
            ..400 => write!(f, "[{}]", piece.escape_ascii()),
            end => {
                write!(
                    f,
                    "[{}...{}]",
                    piece[..350].escape_ascii(),
                    piece[end - 30..].escape_ascii()
                )
            }
        })
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Response { pieces, ending } = &self.response;
        write!(f, "> {}\n< {pieces} {ending:?}", self.request.as_http1)
    }
}
