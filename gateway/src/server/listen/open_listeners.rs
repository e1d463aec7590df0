//! The listeners that take clients at present. A reload adds, changes and removes them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use evenkeel_config::{Config, ListenerConfig, ListenerId};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};

use super::acceptor::{ACCEPT_PAUSE, Acceptor, Controls};
use super::client_connection::Drain;
use super::listeners::{Bound, bind};
use crate::downstream::ListenerSettings;

/// The listeners that accept clients, each with its accept loop on a request thread.
pub struct OpenListeners {
    acceptor: Arc<Acceptor>,
    /// The listeners by their identity, or `None` once the process drains.
    open: Mutex<Option<BTreeMap<ListenerId, Open>>>,
    /// The drain signal of every listener that still has connections, including removed listeners.
    drains: Mutex<Vec<watch::Sender<Option<Drain>>>>,
    /// Notified when the set of addresses may have changed.
    pub changed: Notify,
}

/// One open listener. Dropping it ends its accept loop and drains its connections.
struct Open {
    socket: Arc<Bound>,
    settings: watch::Sender<Arc<ListenerSettings>>,
    draining: watch::Sender<Option<Drain>>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.draining.send_modify(|drain| *drain = drain.or(Some(Drain::Listener)));
    }
}

impl OpenListeners {
    pub fn new(acceptor: Acceptor) -> Self {
        Self {
            acceptor: Arc::new(acceptor),
            open: Mutex::new(Some(BTreeMap::new())),
            drains: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn sockets(&self) -> Vec<Arc<Bound>> {
        self.open.lock().iter().flatten().map(|(_, open)| open.socket.clone()).collect()
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.sockets().iter().map(|socket| socket.0).collect()
    }

    /// Binds the listeners of `config` that are not open yet. Nothing changes until the sockets are
    /// [applied](Self::apply).
    pub fn bind_new(&self, config: &Config) -> anyhow::Result<Vec<(ListenerId, Bound)>> {
        let attempts = self.bind_each_new(config).context("the gateway is stopping")?;
        attempts.into_iter().map(|(listener, socket)| Ok((listener.id(), socket?))).collect()
    }

    /// Does as [`bind_new`](Self::bind_new), with a result for each listener. Returns `None` once the
    /// process drains.
    pub fn bind_each_new<'a>(
        &self,
        config: &'a Config,
    ) -> Option<Vec<(&'a ListenerConfig, anyhow::Result<Bound>)>> {
        let open = self.open.lock();
        let open = open.as_ref()?;
        let is_kept =
            |id: &ListenerId| config.listeners.iter().any(|listener| listener.id() == *id);
        let new = config
            .listeners
            .iter()
            .enumerate()
            .filter(|(_, listener)| !open.contains_key(&listener.id()));
        let bound = new.map(|(index, listener)| {
            // 0.0.0.0:80 can take the place of 127.0.0.1:80 only if both allow that for a moment.
            let rivals = || {
                open.iter().filter(|(id, own)| {
                    !is_kept(id) && own.socket.0.port() == listener.address.port()
                })
            };
            let share = |is_on| {
                rivals()
                    .for_each(|(_, own)| drop(SockRef::from(&own.socket.1).set_reuse_port(is_on)))
            };
            share(true);
            let bound =
                bind(listener.address, &format!("listeners[{index}]"), rivals().count() > 0);
            share(false);
            (listener, bound)
        });
        Some(bound.collect())
    }

    /// Makes `all` the open listeners, and drains any others. `new` holds a bound socket for each
    /// listener in `all` that is not open yet. A listener whose rules for letting clients in have
    /// changed keeps its socket, but drains its connections.
    pub fn apply(&self, new: Vec<(ListenerId, Bound)>, all: &[Arc<ListenerSettings>]) {
        let added: Vec<_> = new.iter().map(|(_, (address, _))| *address).collect();
        self.apply_quietly(new, all);
        for address in added {
            tracing::info!(%address, "proxy listening");
        }
    }

    /// Does as [`apply`](Self::apply), but leaves it to the caller to log the new listeners.
    pub fn apply_quietly(&self, new: Vec<(ListenerId, Bound)>, all: &[Arc<ListenerSettings>]) {
        let Some(open) = &mut *self.open.lock() else { return };
        let (mut before, mut new) = (std::mem::take(open), BTreeMap::from_iter(new));
        for (settings, thread) in all.iter().zip((0..self.acceptor.threads.len()).cycle()) {
            let socket = match (before.remove(&settings.id), new.remove(&settings.id)) {
                (Some(kept), _)
                    if kept.settings.send_replace(settings.clone()).admits_like(settings) =>
                {
                    open.insert(settings.id, kept);
                    continue;
                }
                (Some(changed), _) => {
                    changed.draining.send_replace(Some(Drain::Admission));
                    changed.socket.clone()
                }
                (None, Some(socket)) => Arc::new(socket),
                (None, None) => continue,
            };
            open.insert(settings.id, self.accept_on(socket, settings, thread));
        }
        for settings in all {
            if let Some(own) = open.get(&settings.id) {
                settings.bound_address.get_or_init(|| own.socket.0);
            }
        }
        before
            .values()
            .for_each(|removed| tracing::info!(address = %removed.socket.0, "no longer listening"));
        self.changed.notify_one();
    }

    fn accept_on(
        &self,
        socket: Arc<Bound>,
        settings: &Arc<ListenerSettings>,
        thread: usize,
    ) -> Open {
        let open = Open {
            socket,
            settings: watch::Sender::new(settings.clone()),
            draining: watch::Sender::new(None),
        };
        let controls = Controls {
            address: open.socket.0,
            settings: open.settings.subscribe(),
            draining: open.draining.subscribe(),
        };
        let mut drains = self.drains.lock();
        drains.retain(|drain| !drain.is_closed());
        drains.push(open.draining.clone());
        let (acceptor, socket) = (self.acceptor.clone(), open.socket.clone());
        self.acceptor.threads[thread].spawn(async move {
            // Cloning the socket fails only while descriptors have run out.
            while controls.draining.borrow().is_none() {
                match socket.1.try_clone().and_then(TcpListener::from_std) {
                    Ok(listener) => {
                        drop(socket);
                        return acceptor.accept(listener, controls).await;
                    }
                    Err(error) => crate::telemetry::accept_failed(&error),
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        });
        open
    }

    /// Closes every listener for good. Each connection closes once it has nothing to do.
    pub fn drain(&self, drain: Drain) {
        let _open = self.open.lock().take();
        for own in self.drains.lock().iter() {
            own.send_modify(|own| *own = Some(drain));
        }
    }
}
