//! The clients of a case, and what they see.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;

use super::cases::{Case, Request};
use crate::harness::{DEADLINE, read_chunks};

/// Without what HTTP gives no meaning: the case of names, and the order of different ones.
#[derive(Debug, Default, PartialEq)]
pub struct Head {
    line: String,
    fields: Vec<(String, String)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    /// Interim ones first.
    heads: Vec<Head>,
    body: (usize, u64),
    pub is_whole: bool,
}

pub fn digest(body: &[u8]) -> (usize, u64) {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    (body.len(), hasher.finish())
}

impl Head {
    fn new<'a>(line: &str, fields: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let fields = fields.map(|(name, value)| match name.to_lowercase() {
            name if name == "date" && !value.contains("1970") => (name, "now".to_owned()),
            name if name == "x-request-id" && value.len() == 32 => (name, "random".to_owned()),
            name => (name, value.to_owned()),
        });
        let mut head = Self { line: line.to_owned(), fields: fields.collect() };
        head.fields.sort_by_key(|(name, _)| name.clone());
        head
    }

    fn of_http2<T>(response: &http::Response<T>) -> Self {
        let text = |value| str::from_utf8(http::HeaderValue::as_bytes(value)).unwrap();
        let fields = response.headers().iter().map(|(name, value)| (name.as_str(), text(value)));
        Self::new(response.status().as_str(), fields)
    }

    /// The gateway must write its heads in the strict form.
    pub async fn read(socket: &mut (impl AsyncBufRead + Unpin)) -> Option<Self> {
        let mut bytes = Vec::new();
        while !bytes.ends_with(b"\r\n\r\n") {
            socket.read_until(b'\n', &mut bytes).await.ok().filter(|&count| count > 0)?;
        }
        let text = String::from_utf8_lossy(&bytes[..bytes.len() - 4]);
        let mut lines = text.split("\r\n");
        Some(Self::new(lines.next()?, lines.map(|line| line.split_once(": ").expect(line))))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }
}

impl Answer {
    pub fn is_compressed(&self) -> bool {
        self.field("content-encoding").is_some()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.heads.last()?.field(name)
    }
}

/// An HTTP/1 client keeps its connection for as long as the gateway says that it may.
pub async fn converse(gateway: SocketAddr, case: &Case) -> Vec<Answer> {
    let connect = async || TcpStream::connect(gateway).await.unwrap();
    let (mut answers, mut http1, mut http2) = (Vec::new(), None, None);
    if case.is_http2 {
        let socket = connect().await;
        socket.set_nodelay(true).unwrap();
        let (client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        http2 = Some(client);
    }
    for exchange in &case.exchanges {
        let (request, mut answer) = (&exchange.request, Answer::default());
        let ask = async {
            if let Some(client) = &mut http2 {
                return over_http2(client, request, &mut answer).await;
            }
            let mut socket = match http1.take() {
                Some(socket) => socket,
                None => BufReader::new(connect().await),
            };
            let body = over_http1(&mut socket, request, &mut answer).await?;
            http1 = (answer.field("connection") == Some("keep-alive")).then_some(socket);
            Some(body)
        };
        let body = tokio::time::timeout(DEADLINE, ask).await;
        if let Some(body) = body.unwrap_or_else(|_| panic!("no answer to\n{exchange}")) {
            let body = if answer.is_compressed() { gunzip(&body) } else { body };
            (answer.body, answer.is_whole) = (digest(&body), true);
        }
        answers.push(answer);
    }
    answers
}

fn gunzip(body: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(body), &mut plain).unwrap();
    plain
}

/// Returns the body if it is whole.
async fn over_http1(
    socket: &mut BufReader<TcpStream>,
    request: &Request,
    answer: &mut Answer,
) -> Option<Vec<u8>> {
    socket.get_ref().set_nodelay(true).unwrap();
    request.as_http1.send(socket.get_mut()).await;
    let mut status = 100;
    while status < 200 {
        let head = Head::read(socket).await?;
        status = head.line.strip_prefix("HTTP/1.1 ").expect(&head.line)[..3].parse().unwrap();
        answer.heads.push(head);
    }
    if request.method == "HEAD" || matches!(status, 204 | 304) {
        Some(Vec::new())
    } else if answer.field("transfer-encoding").is_some() {
        read_chunks(socket).await
    } else {
        let mut body = vec![0; answer.field("content-length").unwrap().parse().unwrap()];
        socket.read_exact(&mut body).await.ok().map(|_| body)
    }
}

async fn over_http2(
    client: &mut SendRequest<Bytes>,
    request: &Request,
    answer: &mut Answer,
) -> Option<Vec<u8>> {
    let url = format!("http://App.test:80{}", request.target);
    let mut head = http::Request::builder().method(request.method).uri(url);
    for (name, value) in &request.fields {
        head = head.header(*name, value.as_bytes());
    }
    let pieces = &request.body.0;
    let is_empty = pieces[0].is_empty();
    let (mut response, mut upload) = client.send_request(head.body(()).unwrap(), is_empty).unwrap();
    for (index, piece) in pieces.iter().enumerate().filter(|_| !is_empty) {
        // The gateway may have answered already.
        let _ = upload.send_data(piece.clone().into(), index + 1 == pieces.len());
    }
    while let Some(interim) = poll_fn(|cx| response.poll_informational(cx)).await {
        answer.heads.push(Head::of_http2(&interim.ok()?));
    }
    let response = response.await.ok()?;
    answer.heads.push(Head::of_http2(&response));
    let mut stream = response.into_body();
    let mut body = Vec::new();
    while let Some(piece) = stream.data().await {
        let piece = piece.ok()?;
        stream.flow_control().release_capacity(piece.len()).ok()?;
        body.extend(piece);
    }
    Some(body)
}
