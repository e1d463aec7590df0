//! Lets `evenkeel reload` ask for a reload and hear the result, with or without an admin listener.
//!
//! The gateway listens on an abstract Unix socket named for its process ID. A connection asks for one
//! reload. The answer is `Result<(), String>` in JSON.

use anyhow::{Context, anyhow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use crate::admin::ReloadRequest;

fn name(pid: u32) -> String {
    format!("\0evenkeel-reload/{pid}")
}

/// Whether the peer is root or the gateway's own user, who could also send SIGHUP. An abstract
/// socket has no permissions of its own.
fn may_reload(stream: &UnixStream) -> bool {
    stream
        .peer_cred()
        .is_ok_and(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid()))
}

/// Binds the socket at once, and returns a future that passes each request on to `reloads`.
pub fn listen(reloads: mpsc::Sender<ReloadRequest>) -> impl Future<Output = ()> {
    let listener = UnixListener::bind(name(std::process::id()))
        .inspect_err(|error| tracing::warn!("`evenkeel reload` will not work: {error}"));
    async move {
        let Ok(listener) = listener else { return };
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            let (request, result) = oneshot::channel();
            if may_reload(&stream)
                && reloads.send(request).await.is_ok()
                && let Ok(result) = result.await
            {
                let _ = stream.write_all(serde_json::json!(result).to_string().as_bytes()).await;
            }
        }
    }
}

/// Asks the gateway that runs as process `pid` to reload, and returns its verdict.
pub async fn request_reload(pid: u32) -> anyhow::Result<()> {
    let connected = UnixStream::connect(name(pid)).await;
    let mut stream =
        connected.with_context(|| format!("no gateway is running as process {pid}"))?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).await?;
    let result: Result<(), String> = serde_json::from_slice(&answer).map_err(|_| {
        anyhow!("the gateway gave no answer: it is stopping, or another user runs it")
    })?;
    result.map_err(|why| anyhow!("reload refused, and nothing has changed: {why}"))
}
