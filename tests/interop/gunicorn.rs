//! Slow clients in front of a real gunicorn with two synchronous workers, behind nginx and behind the gateway.

use std::net::SocketAddr;
use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::nginx::through_both;
use crate::harness::*;

/// Like Django, it reads only as much of a body as Content-Length gives.
const APPLICATION: &str = r#"
def application(environ, start_response):
    received = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    body = b"x" * 30_000_000 if environ["PATH_INFO"] == "/large" else b"%d" % len(received)
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
"#;

async fn send(proxy: SocketAddr, start: &str, rest: &str) -> TcpStream {
    let mut client = TcpStream::connect(proxy).await.unwrap();
    let request = format!("{start} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{rest}");
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

async fn body_of(mut client: TcpStream) -> String {
    assert_contains(&read_until(&mut client, "\r\n\r\n").await, "HTTP/1.1 200");
    let mut body = String::new();
    client.read_to_string(&mut body).await.unwrap();
    body
}

/// The slow clients move only after a visitor has been served, so a proxy that lets them hold the workers fails.
#[tokio::test]
#[ignore = "needs gunicorn and nginx"]
async fn slow_clients_hold_no_worker_and_a_chunked_post_has_its_body() {
    let (application, origin, proxy) = (Site::new(), unused_address(), unused_address());
    application.write("shop.py", APPLICATION);
    let mut command = Command::new("gunicorn");
    command.current_dir(application.path("")).args(["--workers", "2", "--timeout", "600", "shop"]);
    let mut gunicorn = Process::spawn(command.args(["--bind", &origin.to_string()]));
    eventually("gunicorn listens", async || TcpStream::connect(origin).await.is_ok()).await;

    let probe = async || {
        let (half, mut slow, mut seen) = ("x".repeat(300_000), Vec::new(), Vec::new());
        for _ in 0..2 {
            let upload =
                send(proxy, "POST /", &format!("Content-Length: 600000\r\n\r\n{half}")).await;
            let download = send(proxy, "GET /large", "\r\n").await;
            download.peek(&mut [0]).await.unwrap();
            slow.push((upload, download));
        }
        seen.push(body_of(send(proxy, "GET /", "\r\n").await).await);
        let chunked = "Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n";
        seen.push(body_of(send(proxy, "POST /", chunked).await).await);
        for (mut upload, download) in slow {
            upload.write_all(half.as_bytes()).await.unwrap();
            seen.extend([body_of(upload).await, body_of(download).await.len().to_string()]);
        }
        seen
    };
    let http = format!("server {{ listen {proxy}; location / {{ proxy_pass http://{origin}; }} }}");
    let seen = tokio::time::timeout(2 * DEADLINE, through_both(Site::new(), &http, probe)).await;
    // Its workers would outlive a kill.
    gunicorn.signal(nix::sys::signal::Signal::SIGINT);
    gunicorn.exit().await;
    assert_eq!(seen.unwrap(), ["0", "5", "600000", "30000000", "600000", "30000000"]);
}
