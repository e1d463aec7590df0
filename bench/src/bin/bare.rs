//! The floor of `bench peers`: the least `ProxyHttp` that spreads requests over backends, on
//! Pingora's own server and with the gateway's allocator. It has no routes, timeouts, retries or
//! metrics, and takes its backends from a list, in turn.

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use clap::Parser;
use pingora_core::listeners::tls::TlsSettings;
use pingora_core::modules::http::HttpModules;
use pingora_core::server::Server;
use pingora_core::server::configuration::ServerConf;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, Result};
use pingora_http::RequestHeader;
use pingora_proxy::{ProxyHttp, Session, http_proxy_service};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reads `turns`, an address a line, from the working directory.
#[derive(Parser)]
struct Options {
    listen: String,
    threads: usize,
    idle_connections: usize,
    /// A new connection for each request
    #[arg(long)]
    close: bool,
    /// Serve TLS and HTTP/2 with site.pem and site.key
    #[arg(long)]
    tls: bool,
}

struct Bare {
    turns: Vec<SocketAddr>,
    next: AtomicUsize,
    close: bool,
}

#[async_trait]
impl ProxyHttp for Bare {
    type CTX = ();

    fn new_ctx(&self) {}

    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn upstream_peer(&self, _: &mut Session, (): &mut ()) -> Result<Box<HttpPeer>> {
        let backend = self.turns[self.next.fetch_add(1, Relaxed) % self.turns.len()];
        Ok(Box::new(HttpPeer::new(backend, false, String::new())))
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        request: &mut RequestHeader,
        (): &mut (),
    ) -> Result<()> {
        if self.close { request.insert_header("Connection", "close") } else { Ok(()) }
    }

    fn suppress_error_log(&self, _: &Session, (): &(), _: &Error) -> bool {
        true
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let turns = std::fs::read_to_string("turns")?;
    let turns = turns.lines().map(str::parse).collect::<std::result::Result<_, _>>()?;
    let settings = ServerConf {
        threads: options.threads,
        work_stealing: options.threads > 1,
        upstream_keepalive_pool_size: options.idle_connections / options.threads,
        grace_period_seconds: Some(0),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, settings);
    server.bootstrap();
    let bare = Bare { turns, next: AtomicUsize::new(0), close: options.close };
    let mut service = http_proxy_service(&server.configuration, bare);
    if options.tls {
        let mut tls = TlsSettings::intermediate("site.pem", "site.key")?;
        tls.enable_h2();
        service.add_tls_with_settings(&options.listen, None, tls);
    } else {
        service.add_tcp(&options.listen);
    }
    server.add_service(service);
    // Returns, unlike `run_forever`, so that an instrumented build writes its profile as any other.
    server.run(Default::default());
    Ok(())
}
