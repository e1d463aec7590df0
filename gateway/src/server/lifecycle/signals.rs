use futures::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that the gateway acts on, by what they ask for.
pub struct Signals {
    pub reload: Signal,
    pub drain: Signal,
    pub exit: Signal,
    pub reopen_log: Signal,
}

impl Signals {
    pub fn take() -> std::io::Result<Self> {
        // With a handler, a write past `ulimit -f` fails as on a full disk. Without one it ends the process.
        drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
        Ok(Self {
            reload: signal(SignalKind::hangup())?,
            drain: signal(SignalKind::terminate())?,
            exit: signal(SignalKind::interrupt())?,
            reopen_log: signal(SignalKind::user_defined1())?,
        })
    }

    /// Whether a signal that stops the gateway has arrived. Asking consumes the signal.
    pub fn is_stop_pending(&mut self) -> bool {
        let stops = [&mut self.exit, &mut self.drain];
        stops.into_iter().any(|signal| signal.recv().now_or_never().is_some())
    }
}
