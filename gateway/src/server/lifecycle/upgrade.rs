//! Handing the listeners, and what has been learned, to a new process.
//!
//! A gateway waits on an abstract Unix socket named for each address that it serves. Then:
//!
//! 1. The new process connects, and gets the listening sockets and a line of JSON.
//! 2. It starts, and accepts beside the old one. If it fails, the connection just ends.
//! 3. It sends one byte. The old one stops its admin API, sends its overrides once more in case they
//!    have changed (a line for backends, and one for splits), hangs up and drains.
//!
//! The next release must speak this: add to the JSON only, with defaults.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use evenkeel_config::{Address, Config, MAX_LISTENERS};
use evenkeel_policy::SplitOverride;
use evenkeel_pool::{Override, PoolState};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all, select_all};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::certificates::{CertificateHandover, TicketKeys, Wait};
use crate::jwks::{KeyHandover, KeyReaders};
use crate::server::listen::open_listeners::OpenListeners;
use crate::shared_state::{Readiness, SharedState};

/// How long either side waits for the other.
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(30);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_LISTENERS + 2));

type OverrideRows = Vec<(String, Address, Override)>;

/// The state that the old process sends to the new one, as a line of JSON.
#[derive(Default, Serialize, Deserialize)]
struct UpgradeState {
    pools: BTreeMap<String, PoolState>,
    overrides: OverrideRows,
    #[serde(default)]
    splits: Vec<SplitOverride>,
    #[serde(default)]
    acme_waits: Vec<Wait>,
    #[serde(default)]
    acme_certificates: CertificateHandover,
    #[serde(default)]
    keys: KeyHandover,
    #[serde(default)]
    ticket_keys: Option<TicketKeys>,
    /// Whether the old process has yet to become ready.
    #[serde(default)]
    is_starting: bool,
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

async fn read_line<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> anyhow::Result<T> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

/// The running gateway, as the process that replaces it sees it.
pub struct Predecessor {
    stream: BufReader<UnixStream>,
    sockets: Vec<TcpListener>,
    state: UpgradeState,
}

impl Predecessor {
    /// Finds the gateway on any of the listeners of `config`, and receives its sockets and state.
    pub async fn connect(config: &Config) -> anyhow::Result<Self> {
        for listener in &config.listeners {
            if let Ok(stream) = UnixStream::connect(name(listener.address)).await {
                return Self::receive(stream).await.context("cannot upgrade");
            }
        }
        bail!(
            "cannot upgrade: no gateway is running on any of the file's listeners; \
             start without --upgrade"
        )
    }

    async fn receive(stream: UnixStream) -> anyhow::Result<Self> {
        check_owner(&stream)?;
        let receive = async {
            let sockets = stream.async_io(Interest::READABLE, || receive_sockets(&stream)).await?;
            let mut stream = BufReader::new(stream);
            anyhow::Ok(Self { state: read_line(&mut stream).await?, stream, sockets })
        };
        timeout(UPGRADE_TIMEOUT, receive).await?.context("the running gateway did not hand over")
    }

    pub fn take_sockets(&mut self) -> Vec<TcpListener> {
        std::mem::take(&mut self.sockets)
    }

    pub fn is_ready(&self) -> bool {
        !self.state.is_starting
    }

    /// Puts the old process's overrides and keys, and what its pools have learned, in force in this process.
    /// Fails if a pool that has backends, or a route that has keys, would have none in this process.
    pub async fn restore_state(
        &mut self,
        shared: &SharedState,
        key_readers: &KeyReaders,
    ) -> anyhow::Result<()> {
        let emptied =
            UpgradeState { is_starting: self.state.is_starting, ..UpgradeState::default() };
        let UpgradeState {
            pools,
            overrides,
            splits,
            acme_waits,
            acme_certificates,
            keys,
            ticket_keys,
            ..
        } = std::mem::replace(&mut self.state, emptied);
        let working = pools.iter().filter(|(_, state)| state.has_backends());
        let working = working.map(|(name, _)| name.clone()).collect();
        shared.acme.take_over_certificates(acme_certificates);
        shared.acme.resume_waits(acme_waits);
        shared.ticket_file.inherit(ticket_keys).await;
        let own = &shared.generation().pools.clone();
        shared.overrides.replace(overrides);
        shared.generation().policy.router.groups.replace_overrides(splits);
        own.values().for_each(|pool| pool.mark_serving());
        let restore = |(name, state): (String, PoolState)| Some(state.restore(own.get(&name)?));
        join_all(pools.into_iter().filter_map(restore)).await;
        let generation = shared.generation().clone();
        keys.pass_to(&generation.policy.router, key_readers).await.context("cannot upgrade")?;
        super::readiness::check_upgrade(&generation, &working).await
    }

    /// Tells the old process to drain, and takes over its overrides and the state file.
    pub async fn replace(mut self, shared: &Arc<SharedState>) {
        // systemd must hear this before the old process exits, or it would take the service for
        // ended.
        super::systemd::notify(&format!("MAINPID={}", std::process::id()));
        if let Some(overrides) = self.request_drain().await {
            shared.overrides.replace(overrides);
            shared.generation().pools.values().for_each(|pool| pool.wake());
        }
        if let Some(splits) = self.read_final().await {
            shared.generation().policy.router.groups.replace_overrides(splits);
        }
        shared.save_overrides().await;
    }

    /// Asks the old process to drain. Returns its final overrides, unless it has died meanwhile.
    async fn request_drain(&mut self) -> Option<OverrideRows> {
        self.stream.write_u8(1).await.ok()?;
        self.read_final().await
    }

    /// Reads the next of the old process's last lines, if it sends one.
    async fn read_final<T: DeserializeOwned>(&mut self) -> Option<T> {
        timeout(UPGRADE_TIMEOUT, read_line(&mut self.stream)).await.ok()?.ok()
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

/// A process that has taken over, and awaits the final overrides.
pub struct Successor(UnixStream);

impl Successor {
    /// Lets a new process find this one from now on. The returned future ends once a new process
    /// serves on the sockets of `proxy` and on `others`. An upgrade that fails is logged, and the
    /// wait goes on.
    pub fn listen(
        proxy: Arc<OpenListeners>,
        others: Vec<TcpListener>,
        shared: Arc<SharedState>,
    ) -> BoxFuture<'static, Self> {
        let mut offers = BTreeMap::new();
        offer(&mut offers, &proxy.addresses());
        let wait = async move {
            loop {
                let accepts = offers.values().map(UnixListener::accept).map(Box::pin);
                let accepted = tokio::select! {
                    (accepted, ..) = async { select_all(accepts).await }, if !offers.is_empty() => Some(accepted),
                    () = proxy.changed.notified() => None,
                };
                let Some(accepted) = accepted else {
                    offer(&mut offers, &proxy.addresses());
                    continue;
                };
                let own = proxy.sockets();
                let sockets: Vec<_> = own.iter().map(|socket| &socket.1).chain(&others).collect();
                let attempt = async {
                    timeout(UPGRADE_TIMEOUT, hand_over(accepted?.0, &sockets, &shared)).await?
                };
                match attempt.await {
                    Ok(successor) => return successor,
                    Err(error) => {
                        tracing::warn!("an upgrade failed, and this process goes on: {error:#}")
                    }
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        wait.boxed()
    }

    pub async fn send_final_overrides(mut self, shared: &SharedState) {
        let send = async {
            send_line(&mut self.0, &shared.overrides.all()).await?;
            send_line(&mut self.0, &shared.split_overrides()).await
        };
        let _ = timeout(UPGRADE_TIMEOUT, send).await;
    }
}

/// Opens and closes Unix sockets until `offers` holds one for each of `addresses`.
fn offer(offers: &mut BTreeMap<SocketAddr, UnixListener>, addresses: &[SocketAddr]) {
    offers.retain(|address, _| addresses.contains(address));
    for &address in addresses {
        if let Entry::Vacant(place) = offers.entry(address) {
            match UnixListener::bind(name(address)) {
                Ok(socket) => _ = place.insert(socket),
                Err(error) => tracing::warn!(%address, "cannot offer an upgrade: {error}"),
            }
        }
    }
}

/// Sends the listening sockets and the state to a new process, and waits until that process serves.
async fn hand_over(
    mut stream: UnixStream,
    sockets: &[&TcpListener],
    shared: &SharedState,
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
    let pools = shared
        .generation()
        .pools
        .iter()
        .map(|(name, pool)| (name.clone(), PoolState::of(pool)))
        .collect();
    let (overrides, acme_waits) = (shared.overrides.all(), shared.acme.waits());
    let is_starting = *shared.readiness.lock() == Readiness::Starting;
    let state = UpgradeState {
        pools,
        overrides,
        splits: shared.split_overrides(),
        acme_waits,
        acme_certificates: shared.acme.hand_over_certificates(),
        keys: KeyHandover::of(&shared.generation().policy.router),
        ticket_keys: shared.ticket_file.keys().map(Arc::unwrap_or_clone),
        is_starting,
    };
    send_line(&mut stream, &state).await?;
    stream.read_u8().await.context("the new process ended before it was ready")?;
    Ok(Successor(stream))
}
