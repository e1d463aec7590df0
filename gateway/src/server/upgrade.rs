//! Handing the listeners, and what has been learned, to a new process.
//!
//! A gateway waits on an abstract Unix socket named for each address that it serves. Then:
//!
//! 1. The new process connects, and gets the listening sockets and a line of JSON.
//! 2. It starts, and accepts beside the old one. If it fails, the connection just ends.
//! 3. It sends one byte. The old one stops its admin API, sends its overrides once more in case they
//!    have changed, hangs up and drains.
//!
//! The next release must speak this: add to the JSON only, with defaults.

use std::collections::BTreeMap;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::select_all;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::admin::Admin;
use crate::config::{Address, MAX_LISTENERS};
use crate::pool::{Override, PoolState};

/// How long either side waits for the other.
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(30);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_LISTENERS + 2));

type OverrideRows = Vec<(String, Address, Override)>;

#[derive(Serialize, Deserialize)]
pub struct UpgradeState {
    pub pools: BTreeMap<String, PoolState>,
    pub overrides: OverrideRows,
}

fn name(address: SocketAddr) -> String {
    format!("\0evenkeel-upgrade/{address}")
}

/// Abstract sockets have no permissions, so each side checks who the other is.
fn check_owner(stream: &UnixStream) -> anyhow::Result<()> {
    let (theirs, ours) = (stream.peer_cred()?.uid(), rustix::process::geteuid().as_raw());
    ensure!(theirs == ours, "the other process runs as user {theirs}, and this one as {ours}");
    Ok(())
}

async fn send_line(stream: &mut UnixStream, value: &impl Serialize) -> anyhow::Result<()> {
    Ok(stream.write_all((serde_json::to_string(value)? + "\n").as_bytes()).await?)
}

/// The running gateway, as the process that replaces it sees it.
pub struct Predecessor(BufReader<UnixStream>);

impl Predecessor {
    /// Finds the gateway on any of `addresses`.
    pub async fn connect(
        addresses: &[SocketAddr],
    ) -> anyhow::Result<(Self, Vec<TcpListener>, UpgradeState)> {
        for &address in addresses {
            let Ok(stream) = UnixStream::connect(name(address)).await else { continue };
            check_owner(&stream)?;
            let receive = async {
                let sockets =
                    stream.async_io(Interest::READABLE, || receive_sockets(&stream)).await?;
                let mut predecessor = Self(BufReader::new(stream));
                let inherited_state = predecessor.read_line().await?;
                anyhow::Ok((predecessor, sockets, inherited_state))
            };
            return timeout(UPGRADE_TIMEOUT, receive)
                .await?
                .context("the running gateway did not hand over");
        }
        bail!("no gateway is running on any of the file's listeners; start without --upgrade")
    }

    async fn read_line<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Tells it to drain. Returns its overrides as they finally stood, unless it has died meanwhile.
    pub async fn request_drain(mut self) -> Option<OverrideRows> {
        self.0.write_u8(1).await.ok()?;
        timeout(UPGRADE_TIMEOUT, self.read_line()).await.ok()?.ok()
    }
}

fn receive_sockets(stream: &UnixStream) -> std::io::Result<Vec<TcpListener>> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut sockets = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            sockets.extend(descriptors.map(TcpListener::from));
        }
    }
    Ok(sockets)
}

/// A process that has taken over, and awaits the last word.
pub struct Successor(UnixStream);

impl Successor {
    /// Opens the way for a new process to find this one.
    pub fn listen(addresses: &[SocketAddr]) -> Vec<UnixListener> {
        let bind = |&address: &SocketAddr| {
            let bound = UnixListener::bind(name(address));
            bound
                .inspect_err(|error| tracing::warn!(%address, "cannot offer an upgrade: {error}"))
                .ok()
        };
        addresses.iter().filter_map(bind).collect()
    }

    /// Returns once a new process serves on `sockets`. Attempts that fail are logged and outlived.
    pub async fn wait_for(
        listeners: Vec<UnixListener>,
        sockets: Vec<TcpListener>,
        admin: Arc<Admin>,
    ) -> Self {
        if listeners.is_empty() {
            return std::future::pending().await;
        }
        loop {
            let attempt = async {
                let (stream, _) =
                    select_all(listeners.iter().map(|listener| Box::pin(listener.accept())))
                        .await
                        .0?;
                timeout(UPGRADE_TIMEOUT, hand_over(stream, &sockets, &admin)).await?
            };
            match attempt.await {
                Ok(successor) => return successor,
                Err(error) => {
                    tracing::warn!("an upgrade failed, and this process goes on: {error:#}")
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn send_final_overrides(mut self, admin: &Admin) {
        let _ = timeout(UPGRADE_TIMEOUT, send_line(&mut self.0, &admin.overrides.all())).await;
    }
}

async fn hand_over(
    mut stream: UnixStream,
    sockets: &[TcpListener],
    admin: &Admin,
) -> anyhow::Result<Successor> {
    check_owner(&stream)?;
    let send = || {
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        Ok(sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
    };
    stream.async_io(Interest::WRITABLE, send).await?;
    let pools =
        admin.pools.load().iter().map(|(name, pool)| (name.clone(), PoolState::of(pool))).collect();
    send_line(&mut stream, &UpgradeState { pools, overrides: admin.overrides.all() }).await?;
    stream.read_u8().await.context("the new process ended before it was ready")?;
    Ok(Successor(stream))
}
