//! Connecting to the store: TCP, TLS, the password and the database.
//!
//! The socket is made here, and not by the `redis` crate, so that `tls` means what it means for a pool.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use evenkeel_config::{BackendTls, StoreConfig};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use crate::upstream::tls_client_config;

/// An open connection. Dropping it closes the socket, even if the store never answers.
pub struct Connection {
    pub commands: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// No error quotes the password.
    pub async fn open(config: &StoreConfig) -> anyhow::Result<Self> {
        let url = &config.url;
        let password = config
            .read_password()
            .map_err(|_| anyhow!("its `password_file` cannot be read, or holds no password"))?;
        let mut settings =
            RedisConnectionInfo::default().set_db(url.database.into()).set_skip_set_lib_name();
        if let Some(user) = &url.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &password {
            settings = settings.set_password(password);
        }
        let socket = TcpStream::connect((&*url.host, url.port)).await.context("cannot connect")?;
        socket.set_nodelay(true)?;
        let opened = match &config.tls {
            Some(tls) => Self::over(handshake(socket, tls, &url.host).await?, &settings).await,
            None => Self::over(socket, &settings).await,
        };
        // A server that does not know a command repeats its arguments.
        opened.map_err(|error| match &password {
            Some(password) => anyhow!(error.to_string().replace(password, "(hidden)")),
            None => anyhow!(error.to_string()),
        })
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        settings: &RedisConnectionInfo,
    ) -> redis::RedisResult<Self> {
        let untimed = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, driver) =
            MultiplexedConnection::new_with_config(settings, stream, untimed).await?;
        Ok(Self { commands, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}

async fn handshake(
    socket: TcpStream,
    tls: &BackendTls,
    host: &str,
) -> anyhow::Result<TlsStream<TcpStream>> {
    let name = tls.sni.as_ref().map_or(host, |name| name.as_str());
    let name = ServerName::try_from(name.to_owned()).context("invalid TLS server name")?;
    let settings = tls_client_config(tls).map_err(|error| anyhow!("cannot set up TLS: {error}"))?;
    TlsConnector::from(Arc::new(settings)).connect(name, socket).await.context("TLS failed")
}
