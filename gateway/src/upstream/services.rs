//! The client for HTTP services other than backends.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::anyhow;

use super::transport::USER_AGENT;

/// Registries, collectors and admin APIs are internal, so it ignores `http_proxy`.
pub fn client_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .user_agent(USER_AGENT)
        .connect_timeout(Duration::from_secs(3))
}

pub fn http_client(url: &reqwest::Url) -> anyhow::Result<&'static reqwest::Client> {
    static SECURE: LazyLock<reqwest::Result<reqwest::Client>> =
        LazyLock::new(|| client_builder().build());
    // Apart, because a client cannot be built with the system's CAs on a system that has none.
    static PLAIN: LazyLock<reqwest::Result<reqwest::Client>> =
        LazyLock::new(|| client_builder().tls_certs_only([]).build());
    let client = if url.scheme() == "https" { &SECURE } else { &PLAIN };
    client.as_ref().map_err(|error| anyhow!("cannot set up TLS: {error:?}"))
}

/// The innermost cause alone: the outer ones quote the URL, which may hold secrets.
pub fn without_url(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
}
