//! Runs `examples/proxy.rs` on its own configuration, with real backends.

#![allow(clippy::disallowed_methods, reason = "the example runs in real time")]

#[allow(dead_code, reason = "`main` only reads the arguments")]
#[path = "../../examples/proxy.rs"]
mod proxy;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

const DEADLINE: Duration = Duration::from_secs(30);

/// Answers with its name and this CPU use.
fn backend(name: char, cpu_percent: u32) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1";
            let _ = write!(stream, "{head}\r\nX-Cpu-Percent: {cpu_percent}\r\n\r\n{name}");
        }
    });
    address
}

/// Nothing listens on it. The tests use different `host`s, so none takes another's port.
fn unused_address(host: u8) -> SocketAddr {
    TcpListener::bind(SocketAddr::from(([127, 0, 7, host], 0))).unwrap().local_addr().unwrap()
}

struct Example {
    address: SocketAddr,
    algorithm: &'static str,
    file: NamedTempFile,
}

impl Example {
    /// It serves until the tests end.
    fn start(algorithm: &'static str, address: SocketAddr, backends: [SocketAddr; 2]) -> Self {
        let example = Self { address, algorithm, file: NamedTempFile::new().unwrap() };
        example.list(backends);
        let path = example.file.path().to_owned();
        std::thread::spawn(|| proxy::run(path).unwrap());
        example
    }

    /// With the weights 3 and 1.
    fn list(&self, [heavy, light]: [SocketAddr; 2]) {
        let text = include_str!("../../examples/proxy.yaml")
            .replace("127.0.0.1:8080", &self.address.to_string())
            .replace("algorithm: vnswrr", &format!("algorithm: {}", self.algorithm))
            .replace("127.0.0.1:9001", &heavy.to_string())
            .replace("127.0.0.1:9002", &light.to_string());
        std::fs::write(&self.file, text).unwrap();
    }

    fn get(&self) -> Option<char> {
        let (mut stream, mut response) = (TcpStream::connect(self.address).ok()?, String::new());
        stream.set_read_timeout(Some(DEADLINE)).ok()?;
        stream.write_all(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").ok()?;
        stream.read_to_string(&mut response).ok()?;
        response.strip_prefix("HTTP/1.1 200")?.chars().last()
    }

    /// Waits until 40 requests in a row are served, and as many by `name` as `holds` asks for.
    fn until(&self, name: char, holds: impl Fn(usize) -> bool) {
        let start = Instant::now();
        loop {
            let served: Option<String> = (0..40).map(|_| self.get()).collect();
            if served.as_ref().is_some_and(|served| holds(served.matches(name).count())) {
                return;
            }
            assert!(start.elapsed() < DEADLINE, "{}: {served:?}", self.algorithm);
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

#[test]
fn it_shares_by_weight_follows_the_file_and_avoids_a_dead_backend() {
    for (algorithm, host) in [("swrr", 1), ("vnswrr", 2)] {
        let backends = [backend('A', 50), backend('B', 50)];
        let example = Example::start(algorithm, unused_address(host), backends);
        example.until('A', |count| count == 30);
        example.list([unused_address(3), backend('C', 50)]);
        example.until('C', |count| count == 40);
    }
}

#[test]
fn under_ralb_a_hot_backend_loses_traffic() {
    let example = Example::start("ralb", unused_address(4), [backend('A', 90), backend('B', 10)]);
    example.until('A', |count| count >= 29);
    example.until('A', |count| count <= 24);
}
