//! The memory that idle connections hold.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::peers::case::{Case, WEBSOCKET_PATH};
use crate::peers::instance::Instance;
use crate::peers::proxy::Proxy;
use crate::process::wait_for;

const IDLE_CLIENTS: usize = 4_000;
const IDLE_WEBSOCKETS: usize = 2_000;
const PATIENCE: Duration = Duration::from_secs(10);

// The key, its answer and the two frames of "Hello" are the examples of RFC 6455.
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket";
const KEY: &str = "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
const ACCEPT: &str = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
const CLIENTS_FRAME: &[u8] = b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58";
const BACKENDS_FRAME: &[u8] = b"\x81\x05Hello";

/// Each has had one request answered.
pub fn kib_an_idle_client(proxy: &Proxy) -> anyhow::Result<f64> {
    let instance = Instance::start(proxy, Case::plain(3))?;
    kib_each(&instance, IDLE_CLIENTS, || {
        let mut client = TcpStream::connect(instance.listen)?;
        client.write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")?;
        ensure!(read_head(&mut client)?.starts_with(b"HTTP/1.1 200"), "a client was refused");
        Ok(client)
    })
}

/// Each has carried one message in each direction. This thread plays both ends.
pub fn kib_an_idle_websocket(proxy: &Proxy) -> anyhow::Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let case = Case { websockets: Some(listener.local_addr()?), ..Case::plain(3) };
    let instance = Instance::start(proxy, case)?;
    let request =
        format!("GET {WEBSOCKET_PATH} HTTP/1.1\r\nHost: bench\r\n{UPGRADE}\r\n{KEY}\r\n\r\n");
    let response = format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n{ACCEPT}\r\n\r\n");
    kib_each(&instance, IDLE_WEBSOCKETS, || {
        let mut client = TcpStream::connect(instance.listen)?;
        client.write_all(request.as_bytes())?;
        let mut backend = accept(&listener)?;
        read_head(&mut backend)?;
        backend.write_all(response.as_bytes())?;
        ensure!(read_head(&mut client)?.starts_with(b"HTTP/1.1 101"), "an upgrade was refused");
        relay(CLIENTS_FRAME, &mut client, &mut backend)?;
        relay(BACKENDS_FRAME, &mut backend, &mut client)?;
        Ok((client, backend))
    })
}

/// The first connection is not counted, since it pays for what the proxy sets up once.
fn kib_each<T>(
    instance: &Instance,
    count: usize,
    open: impl Fn() -> anyhow::Result<T>,
) -> anyhow::Result<f64> {
    let _first = open()?;
    let before = instance.process.memory_kib()?;
    let _others = (0..count).map(|_| open()).collect::<anyhow::Result<Vec<_>>>()?;
    Ok((instance.process.memory_kib()? - before) / count as f64)
}

fn accept(listener: &TcpListener) -> anyhow::Result<TcpStream> {
    let mut accepted = None;
    wait_for(PATIENCE, "the proxy connects to the backend", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    })?;
    Ok(accepted.context("no connection")?.0)
}

/// It may read some of the body too.
fn read_head(socket: &mut TcpStream) -> anyhow::Result<Vec<u8>> {
    socket.set_read_timeout(Some(PATIENCE))?;
    let (mut head, mut buffer) = (Vec::new(), [0; 1_024]);
    while !head.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
        let count = socket.read(&mut buffer)?;
        ensure!(count > 0, "the proxy closed a connection");
        head.extend(&buffer[..count]);
    }
    Ok(head)
}

fn relay(frame: &[u8], from: &mut TcpStream, to: &mut TcpStream) -> anyhow::Result<()> {
    from.write_all(frame)?;
    let mut received = vec![0; frame.len()];
    to.read_exact(&mut received)?;
    ensure!(received == frame, "a frame was changed");
    Ok(())
}
