//! One connection to an HTTP/2 backend: which requests may use it, and when it closes.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_config::{Address, PoolConfig, Timeouts};
use evenkeel_policy::{Attempts, ConnectionEnds, Failure};
use evenkeel_pool::LocalRef;
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::session::{Session, until_unanswered_ping};
use crate::upstream::transport::{
    STREAMS_A_CONNECTION, Transport, UPLOAD_BLOCKED_AFTER, ping_interval,
};

/// Which connections a request may use, and whether others may use them too.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Any connection that has room.
    Shared,
    /// Only a connection that is still opening, and so cannot be stale.
    Fresh,
    /// A connection that carries no other request meanwhile.
    Exclusive,
    /// A new connection, which closes after the request.
    Private,
}

/// The timeouts that a connection has taken from its first request. Requests share a connection only if their
/// pools and routes agree on these.
#[derive(Clone, Copy, PartialEq)]
pub struct ConnectionSettings {
    connect_timeout: Duration,
    read_timeout: Duration,
    idle_timeout: Duration,
}

impl ConnectionSettings {
    #[inline]
    pub fn of(timeouts: &Timeouts) -> Self {
        Self {
            connect_timeout: timeouts.connect,
            read_timeout: timeouts.read,
            idle_timeout: timeouts.upstream_idle,
        }
    }
}

/// A connection, from its connect to its close. Its own task does all the reading and writing.
pub struct Connection {
    pub settings: ConnectionSettings,
    state: Mutex<State>,
    /// It is here and not in the task, so that a thread which needs a descriptor can close it at once.
    session: Mutex<Option<Session>>,
    /// Wakes the requests that wait for the connection to open.
    progress: Notify,
}

struct State {
    phase: Phase,
    /// `None` before the handshake. Once it is dropped, `h2` closes the connection in good order.
    sender: Option<SendRequest<Bytes>>,
    task: Option<AbortHandle>,
    /// How many [`StreamSlot`]s exist.
    slots: usize,
    /// How many slots may exist. It is a guess while the connection is opening.
    stream_limit: usize,
    /// The one request on the connection shares it with no other.
    is_exclusive: bool,
    /// The connection takes no new request, and closes after its last.
    is_retired: bool,
    /// When each upload that is waiting for the backend's window began to wait, the earliest first.
    waiting_uploads: Vec<Instant>,
    /// When the connection expires, if it is idle.
    expires: Instant,
}

enum Phase {
    /// The backend's SETTINGS have not come. Only the request that opened the connection may use it.
    Opening,
    Ready,
    /// The connection ended while it was opening.
    Failed(Failure),
}

/// One request's place on a connection, until dropped.
pub struct StreamSlot {
    connection: Arc<Connection>,
    /// This request's entry in the connection's `waiting_uploads`.
    upload_waits_since: Option<Instant>,
}

impl Connection {
    /// Starts to connect on this thread, and gives the first request's place. The connect goes on for as long as any
    /// request waits for it.
    pub fn open(
        backend: Address,
        attempts: &Attempts,
        settings: ConnectionSettings,
        sharing: Sharing,
        expected_limit: usize,
    ) -> (Arc<Self>, StreamSlot) {
        let state = State {
            phase: Phase::Opening,
            sender: None,
            task: None,
            slots: 0,
            stream_limit: expected_limit,
            is_exclusive: false,
            is_retired: sharing == Sharing::Private,
            waiting_uploads: Vec::new(),
            expires: Instant::now(),
        };
        let connection = Arc::new(Self {
            settings,
            state: Mutex::new(state),
            session: Mutex::new(None),
            progress: Notify::new(),
        });
        let task =
            tokio::spawn(connection.clone().run(backend, attempts.config.clone(), attempts.client));
        let mut state = connection.state.lock();
        state.task = Some(task.abort_handle());
        let slot = connection.add_slot(&mut state, sharing);
        drop(state);
        (connection, slot)
    }

    /// A place on the connection, if it can carry the request now.
    ///
    /// Many servers count an upload's unread bytes against the whole connection's window, so that every other body
    /// would wait too. A connection with a blocked upload therefore takes no new request.
    #[inline]
    pub fn slot_if_ready(self: &Arc<Self>, sharing: Sharing, now: Instant) -> Option<StreamSlot> {
        let mut state = self.state.lock();
        let is_allowed = match sharing {
            Sharing::Shared => true,
            Sharing::Exclusive => state.slots == 0,
            Sharing::Fresh | Sharing::Private => false,
        };
        let is_usable = matches!(state.phase, Phase::Ready)
            && (state.slots > 0 || now < state.expires)
            && state.waiting_uploads.first().is_none_or(|&at| now < at + UPLOAD_BLOCKED_AFTER);
        (is_allowed && is_usable && state.has_room()).then(|| self.add_slot(&mut state, sharing))
    }

    /// A place on a connection that is opening. It counts only once it [is confirmed](StreamSlot::is_confirmed).
    pub fn slot_if_opening(self: &Arc<Self>, sharing: Sharing) -> Option<StreamSlot> {
        let mut state = self.state.lock();
        let is_allowed = matches!(sharing, Sharing::Shared | Sharing::Fresh);
        (is_allowed && matches!(state.phase, Phase::Opening) && state.has_room())
            .then(|| self.add_slot(&mut state, sharing))
    }

    fn add_slot(self: &Arc<Self>, state: &mut State, sharing: Sharing) -> StreamSlot {
        state.slots += 1;
        state.is_exclusive = sharing == Sharing::Exclusive;
        StreamSlot { connection: self.clone(), upload_waits_since: None }
    }

    pub fn stream_limit(&self) -> usize {
        self.state.lock().stream_limit
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().is_retired
    }

    /// When the connection expires. `None` unless it is idle.
    pub fn idle_until(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.slots == 0 && !state.is_retired).then_some(state.expires)
    }

    /// Keeps new requests off the connection, and lets it close after its last.
    pub fn retire(&self) {
        self.state.lock().retire();
    }

    /// Closes the socket before it returns, unless a request has a place on the connection.
    pub fn close_if_idle(&self) {
        let mut state = self.state.lock();
        if state.slots > 0 {
            return;
        }
        state.retire();
        let task = state.task.take();
        drop(state);
        let session = self.session.lock().take();
        if let Some(session) = session {
            session.close();
        }
        if let Some(task) = task {
            task.abort();
        }
    }

    /// The connection's task. If the pool has `proxy_protocol`, the connection is private to `client`.
    async fn run(
        self: Arc<Self>,
        backend: Address,
        pool: LocalRef<PoolConfig>,
        client: ConnectionEnds,
    ) {
        let transport = Transport::of(&pool, Some(client));
        // Boxed, so that an open connection does not keep the memory of its handshakes.
        let opened =
            Box::pin(Session::open(backend, transport, self.settings.connect_timeout)).await;
        drop(pool);
        let failure = match opened {
            Ok((session, sender)) => self.drive(session, sender).await,
            Err(failure) => failure,
        };
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Opening) {
            state.phase = Phase::Failed(failure);
        }
        state.retire();
        drop(state);
        self.session.lock().take();
        self.progress.notify_waiters();
    }

    /// Reads and writes until the connection ends, and gives the cause of that.
    async fn drive(&self, mut session: Session, sender: SendRequest<Bytes>) -> Failure {
        let ConnectionSettings { connect_timeout, read_timeout, .. } = self.settings;
        let pings = session.pings();
        *self.session.lock() = Some(session);
        self.state.lock().sender = Some(sender);
        self.progress.notify_waiters();
        let watch = async {
            // Requests wait no longer for SETTINGS. If the backend hangs, they time out as on any connection.
            let stop_waiting = async {
                sleep(connect_timeout.min(read_timeout)).await;
                self.become_ready(&mut self.state.lock());
            };
            tokio::join!(stop_waiting, until_unanswered_ping(pings, ping_interval(read_timeout))).1
        };
        tokio::select! {
            biased;
            failure = poll_fn(|cx| self.poll_session(cx)) => failure,
            failure = watch => failure,
        }
    }

    /// Lets `h2` work, and then notes the backend's SETTINGS and GOAWAY, so that no request has to look for them.
    fn poll_session(&self, cx: &mut Context<'_>) -> Poll<Failure> {
        let (ended, limit) = match &mut *self.session.lock() {
            Some(session) => (session.poll(cx), session.stream_limit()),
            None => return Poll::Ready(Failure::cut_off()),
        };
        let mut state = self.state.lock();
        if let Some(limit) = limit {
            state.stream_limit = limit.min(STREAMS_A_CONNECTION);
            self.become_ready(&mut state);
        }
        let sender = state.sender.as_mut();
        if sender.is_some_and(|sender| matches!(sender.poll_ready(cx), Poll::Ready(Err(_)))) {
            state.retire();
        }
        ended
    }

    fn become_ready(&self, state: &mut State) {
        if matches!(state.phase, Phase::Opening) {
            state.phase = Phase::Ready;
            self.progress.notify_waiters();
        }
    }

    /// Waits until `outcome` finds one in the state of a connection that is opening.
    async fn wait_for<T>(&self, outcome: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let progress = self.progress.notified();
            if let Some(outcome) = outcome(&self.state.lock()) {
                return outcome;
            }
            progress.await;
        }
    }
}

impl State {
    fn has_room(&self) -> bool {
        self.slots < self.stream_limit && !self.is_exclusive && !self.is_retired
    }

    fn retire(&mut self) {
        self.is_retired = true;
        if self.slots == 0 {
            self.sender = None;
        }
    }
}

impl StreamSlot {
    /// Waits until the request that opened the connection can be sent. Every backend allows one stream, so that
    /// request does not wait a round trip for SETTINGS.
    pub(super) async fn until_connected(&self) -> Result<(), Failure> {
        let outcome = |state: &State| match (&state.sender, &state.phase) {
            (Some(_), _) => Some(Ok(())),
            (None, Phase::Failed(failure)) => Some(Err(failure.clone())),
            (None, _) => None,
        };
        self.connection.wait_for(outcome).await
    }

    /// Waits for the backend's SETTINGS, and says whether they leave room for this place. If not, drop it at once, so
    /// that no more requests move to another connection than must.
    pub(super) async fn is_confirmed(&self) -> Result<bool, Failure> {
        let outcome = |state: &State| match &state.phase {
            Phase::Opening => None,
            Phase::Ready => Some(Ok(state.slots <= state.stream_limit && !state.is_retired)),
            Phase::Failed(failure) => Some(Err(failure.clone())),
        };
        self.connection.wait_for(outcome).await
    }

    /// A handle that opens the request's stream. Each request needs its own, since a handle may hold on to the last
    /// stream that it opened, and refuses another until that has been sent.
    #[inline]
    pub fn sender(&self) -> Option<SendRequest<Bytes>> {
        self.connection.state.lock().sender.clone()
    }

    /// Notes whether the request's upload is waiting for the backend's window.
    pub fn set_upload_waiting(&mut self, is_waiting: bool) {
        if is_waiting == self.upload_waits_since.is_some() {
            return;
        }
        let waiting = &mut self.connection.state.lock().waiting_uploads;
        match self.upload_waits_since.take() {
            Some(since) => {
                if let Some(index) = waiting.iter().position(|&own| own == since) {
                    waiting.remove(index);
                }
            }
            None => waiting.push(*self.upload_waits_since.insert(Instant::now())),
        }
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.set_upload_waiting(false);
        let mut state = self.connection.state.lock();
        state.slots -= 1;
        state.is_exclusive = false;
        if state.slots > 0 {
            return;
        }
        if state.sender.is_none() {
            // Nobody waits for the connect any more.
            drop(state);
            self.connection.close_if_idle();
        } else if state.is_retired {
            state.sender = None;
        } else {
            state.expires = Instant::now() + self.connection.settings.idle_timeout;
        }
    }
}
