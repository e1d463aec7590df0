//! Serves the admin and metrics sockets.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::admin_socket::{AdminSocket, ConnectionTerms};
use super::listeners::Bound;
use crate::admin::Admin;

/// How long calls to the admin API get to finish in an upgrade. New calls wait meanwhile.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// The admin and metrics listeners. Dropping this value stops them.
pub struct AdminListeners {
    /// The admin socket, from when it is bound until it is served. `metrics` is held likewise.
    admin: Option<Bound>,
    metrics: Option<Bound>,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl AdminListeners {
    pub fn new(admin: Option<Bound>, metrics: Option<Bound>) -> Self {
        Self { admin, metrics, tasks: JoinSet::new(), stop: CancellationToken::new() }
    }

    pub fn serve(&mut self, admin: &Arc<Admin>) -> std::io::Result<()> {
        if let Some(bound) = self.admin.take() {
            let routes = admin.all_routes(bound.0.ip().is_loopback());
            self.spawn("admin", AdminSocket::new(bound, admin, |own| &own.admin_tls)?, routes);
        }
        if let Some(bound) = self.metrics.take() {
            let routes = admin.metrics_routes(bound.0.ip().is_loopback());
            self.spawn("metrics", AdminSocket::new(bound, admin, |own| &own.metrics_tls)?, routes);
        }
        Ok(())
    }

    fn spawn(&mut self, name: &str, socket: AdminSocket, routes: axum::Router) {
        let address = socket.address;
        let routes = socket.guard(routes).into_make_service_with_connect_info::<ConnectionTerms>();
        let serve = axum::serve(socket, routes);
        let serve = serve.with_graceful_shutdown(self.stop.clone().cancelled_owned());
        self.tasks.spawn(serve.into_future().map(drop));
        tracing::info!(%address, "{name} listening");
    }

    pub async fn drain(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.tasks.join_all()).await;
    }
}
