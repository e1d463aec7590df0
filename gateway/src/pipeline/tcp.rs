//! A connection that is passed to a pool whole: its attempts to connect, its relay, and its record.

use evenkeel_policy::{ConnectionState, Failure, FailurePoint, TcpClient, TcpDestination};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::resources::Pipeline;
use crate::downstream::ClientSocket;
use crate::downstream::tunnel::{self, TunnelEnd};
use crate::timer::Timer;
use crate::upstream::failures::failure;
use crate::upstream::{self, BackendConnection, Transport};

impl Pipeline {
    /// Returns once the connection has ended. It is counted and logged even if this future is dropped.
    pub async fn serve_tcp(
        &self,
        socket: &mut ClientSocket,
        client: TcpClient,
        destination: TcpDestination,
    ) {
        let now = Instant::now();
        let _serving = socket.connection().serve(now);
        let state = self.shared.generation().policy.begin_connection(client, destination, now);
        let mut state = scopeguard::guard(state, |state| {
            self.shared.generation().policy.finish_connection(&state, Instant::now());
        });
        let result = connect_and_relay(socket, &mut state, now).await;
        state.end(result);
    }
}

impl TunnelEnd for BackendConnection {
    fn bare_socket(&self) -> Option<&TcpStream> {
        self.plain_tcp_socket()
    }
}

async fn connect_and_relay(
    socket: &mut ClientSocket,
    state: &mut ConnectionState,
    now: Instant,
) -> Result<(), Failure> {
    // Boxed, so that an idle connection does not carry the state of its connect.
    let mut backend = Box::pin(connect(state, now)).await?;
    let limit = state.attempts.timeouts().tunnel;
    let mut timer = Timer::spare();
    let count = |received, sent| state.count_bytes(received, sent);
    let result = tunnel::relay(socket, &mut backend, &[], limit, &mut timer, count).await;
    timer.keep_as_spare();
    result
}

/// Makes attempts until one has connected, or the policy allows no other.
///
/// The client is not watched meanwhile. One that has sent all its bytes and closed its side looks like one that
/// has left, and must be served.
async fn connect(
    state: &mut ConnectionState,
    mut now: Instant,
) -> Result<BackendConnection, Failure> {
    let is_passthrough = state.is_passthrough();
    loop {
        let attempts = &mut state.attempts;
        let address = match attempts.next_backend(now)? {
            Some(address) => address,
            None => Box::pin(attempts.wait_for_backend()).await?,
        };
        let of_pool = Transport::of_attempt(attempts);
        let tls = of_pool.tls.filter(|_| !is_passthrough);
        let transport = Transport { protocol: None, tls, ..of_pool };
        let connected = upstream::connect(address, transport, attempts.timeouts().connect).await;
        now = Instant::now();
        let failure = match connected {
            Ok(backend) => {
                state.connected(now);
                return Ok(backend);
            }
            Err(error) => failure(&error.into_up()),
        };
        if !attempts.record_failure_and_decide_retry(&failure, FailurePoint::Connecting, now) {
            return Err(failure);
        }
    }
}
