//! The client for HTTP services other than backends.

use std::sync::OnceLock;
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

/// The shared client for the scheme of `url`. If the system's CAs cannot be read, the next call tries again.
pub fn http_client(url: &reqwest::Url) -> anyhow::Result<&'static reqwest::Client> {
    static SECURE: OnceLock<reqwest::Client> = OnceLock::new();
    static PLAIN: OnceLock<reqwest::Client> = OnceLock::new();
    let shared = if url.scheme() == "https" { &SECURE } else { &PLAIN };
    if let Some(client) = shared.get() {
        return Ok(client);
    }
    let client = client_for_scheme(client_builder(), url)?;
    Ok(shared.get_or_init(|| client))
}

/// Builds a client for URLs with the scheme of `url`. One for plain HTTP gets no CAs, because a client cannot be
/// built with the system's CAs on a system that has none.
pub fn client_for_scheme(
    builder: reqwest::ClientBuilder,
    url: &reqwest::Url,
) -> anyhow::Result<reqwest::Client> {
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    builder.build().map_err(|error| anyhow!("cannot set up TLS: {error:?}"))
}

/// The innermost cause alone: the outer ones quote the URL, which may hold secrets.
pub fn without_url(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
}
