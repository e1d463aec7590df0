//! An HTTP/1 backend that can also misbehave.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use super::{DEADLINE, own_ip};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub head: String,
    pub body: Vec<u8>,
    /// How many came before it on its connection.
    pub earlier_on_connection: usize,
}

#[derive(Clone, Default)]
pub struct Reply {
    /// 0 closes the connection without an answer.
    status: u16,
    headers: String,
    /// Default: the backend's name.
    body: Option<String>,
    delay: Duration,
    gate: Option<Arc<Notify>>,
    is_cut_short: bool,
    /// Sent as chunks in place of `body`, each after the first once `pace` is notified.
    chunks: Vec<&'static str>,
    pace: Arc<Notify>,
}

type Behaviour = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Shared {
    name: char,
    behaviour: Mutex<Behaviour>,
    requests: Mutex<Vec<Request>>,
}

pub struct Backend {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    server: Option<JoinHandle<()>>,
}

/// Backends A, B, C and so on, in address order. Each answers 200 with its name.
pub async fn backends<const N: usize>() -> [Backend; N] {
    let mut all = Vec::new();
    for name in ('A'..='Z').take(N) {
        all.push(Backend::start(name, (own_ip(), 0).into()).await);
    }
    all.try_into().ok().unwrap()
}

/// A backend that runs `serve` for each connection, until the test's runtime ends.
pub async fn serve_raw<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind((own_ip(), 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    address
}

/// Reads up to `end`, and no further.
pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        match tokio::time::timeout(DEADLINE, stream.read_u8()).await {
            Ok(Ok(byte)) => bytes.push(byte),
            _ => panic!("no {end:?} after {}", bytes.escape_ascii()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The addresses, as a YAML list.
pub fn list<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> String {
    format!("[{}]", backends.into_iter().map(Backend::to_string).collect::<Vec<_>>().join(", "))
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

impl Reply {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn hang_up() -> Self {
        Self::status(0)
    }

    pub fn never() -> Self {
        Self::ok().when(&Arc::default())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn cpu(self, utilization: f64) -> Self {
        self.header("endpoint-load-metrics", &format!("TEXT cpu_utilization={utilization}"))
    }

    pub fn body(self, body: impl Into<String>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    pub fn cut_short(self) -> Self {
        Self { is_cut_short: true, ..self }
    }

    pub fn chunks(self, chunks: &[&'static str], pace: &Arc<Notify>) -> Self {
        Self { chunks: chunks.to_vec(), pace: pace.clone(), ..self }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Holds the answer back until `gate` is notified.
    pub fn when(self, gate: &Arc<Notify>) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

impl Backend {
    pub async fn start(name: char, address: SocketAddr) -> Self {
        let behaviour: Behaviour = Box::new(|_| Reply::ok());
        let shared = Shared { name, behaviour: Mutex::new(behaviour), requests: Mutex::default() };
        let mut backend = Self { address, shared: Arc::new(shared), server: None };
        backend.restart().await;
        backend
    }

    pub fn behave(&self, behaviour: impl FnMut(&Request) -> Reply + Send + 'static) {
        *self.shared.behaviour.lock() = Box::new(behaviour);
    }

    pub fn always(&self, reply: Reply) {
        self.behave(move |_| reply.clone());
    }

    /// Gives `reply` on `path`, and 200 elsewhere.
    pub fn on(&self, path: &'static str, reply: Reply) {
        self.behave(move |request| if request.path == path { reply.clone() } else { Reply::ok() });
    }

    /// The requests so far for `path`.
    pub fn got(&self, path: &str) -> Vec<Request> {
        self.shared.requests.lock().iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Serves a connection that came some other way.
    pub fn handler<S>(&self) -> impl Fn(S) + Send + use<S>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let shared = self.shared.clone();
        move |stream| drop(tokio::spawn(serve(stream, shared.clone())))
    }

    /// Closes the listener and every connection.
    pub async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.abort();
            let _ = server.await;
        }
    }

    pub async fn restart(&mut self) {
        let listener = TcpListener::bind(self.address).await.unwrap();
        self.address = listener.local_addr().unwrap();
        let shared = self.shared.clone();
        self.server = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, shared.clone()));
            }
        }));
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.server.iter().for_each(JoinHandle::abort);
    }
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, shared: Arc<Shared>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    for earlier_on_connection in 0.. {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            stream.read_until(b'\n', &mut head).await.ok().filter(|&read| read > 0)?;
        }
        let head = String::from_utf8_lossy(&head).into_owned();
        let mut words = head.split(' ').map(str::to_owned);
        let (method, path) = (words.next()?, words.next()?);
        let mut request = Request { method, path, head, body: Vec::new(), earlier_on_connection };
        request.body.resize(request.header("content-length").map_or(0, |n| n.parse().unwrap()), 0);
        stream.read_exact(&mut request.body).await.ok()?;
        if request.header("transfer-encoding").is_some() {
            request.body = read_chunks(&mut stream).await?;
        }
        let Reply { status, headers, body, delay, gate, is_cut_short, chunks, pace } =
            shared.behaviour.lock()(&request);
        shared.requests.lock().push(request);

        if let Some(gate) = gate {
            gate.notified().await;
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if status == 0 {
            break;
        }
        let head = format!("HTTP/1.1 {status} X\r\n{headers}");
        if let Some((first, rest)) = chunks.split_first() {
            let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
            stream
                .write_all(
                    format!("{head}Transfer-Encoding: chunked\r\n\r\n{}", chunk(first)).as_bytes(),
                )
                .await
                .ok()?;
            for text in rest {
                pace.notified().await;
                stream.write_all(chunk(text).as_bytes()).await.ok()?;
            }
            stream.write_all(chunk("").as_bytes()).await.ok()?;
            continue;
        }
        let body = body.unwrap_or_else(|| shared.name.into());
        let length = body.len() + usize::from(is_cut_short);
        stream
            .write_all(format!("{head}Content-Length: {length}\r\n\r\n{body}").as_bytes())
            .await
            .ok()?;
        if is_cut_short {
            break;
        }
    }
    None
}

pub async fn read_chunks(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut size = String::new();
        stream.read_line(&mut size).await.ok()?;
        let mut chunk = vec![0; usize::from_str_radix(size.trim(), 16).ok()? + 2];
        stream.read_exact(&mut chunk).await.ok()?;
        match &chunk[..chunk.len() - 2] {
            [] => return Some(body),
            data => body.extend(data),
        }
    }
}
