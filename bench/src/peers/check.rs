//! Checks of a proxy's answers, so that one which does less than the case asks cannot win it.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::{RequestBuilder, StatusCode, Version};

use super::case::Client;
use super::instance::Instance;
use crate::handshakes::{self, Offer};
use crate::origin::{USER, USER_PATH};
use crate::process::wait_for;
use crate::{certificate, content};

/// The choices that a case leaves to the proxy.
#[derive(Default)]
pub struct Choices {
    /// How [`content::ORDERS`] came, in a case that compresses it.
    pub json: Option<Compressed>,
    /// The key exchange, in a case of handshakes.
    pub group: Option<String>,
}

pub struct Compressed {
    pub coding: String,
    pub bytes: usize,
}

/// Asks once for each path of the case, as its load does.
pub fn answers(instance: &Instance) -> anyhow::Result<Choices> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut choices = runtime.block_on(async { Checker::new(instance)?.all().await })?;
    if let Client::Handshakes(offer) = instance.case.client {
        choices.group = Some(handshakes::group(instance.listen, &instance.certificate(), offer)?);
    }
    if instance.case.logs {
        let log = instance.directory.path().join("access.log");
        let has_lines = || log.metadata().is_ok_and(|file| file.len() > 0);
        wait_for(Duration::from_secs(10), "the access log has a line", has_lines)?;
    }
    Ok(choices)
}

struct Checker<'a> {
    instance: &'a Instance,
    client: reqwest::Client,
}

impl<'a> Checker<'a> {
    fn new(instance: &'a Instance) -> anyhow::Result<Self> {
        let mut tls = certificate::client(&instance.certificate(), Offer::X25519.groups())?;
        if instance.case.client == Client::TlsHttp2 {
            tls.alpn_protocols = vec![b"h2".into()];
        }
        let builder = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30));
        let builder = builder.resolve("localhost", instance.listen).tls_backend_preconfigured(tls);
        Ok(Self { instance, client: builder.build()? })
    }

    async fn all(&self) -> anyhow::Result<Choices> {
        let (case, mut choices) = (self.instance.case, Choices::default());
        for path in case.paths() {
            let compressed = self.answer(&path).await.with_context(|| path.clone())?;
            if path == content::ORDERS {
                choices.json = compressed;
            }
        }
        if case.asks_auth {
            let user = self.request(USER_PATH).send().await?.text().await?;
            ensure!(user == USER, "the backend was not told the auth service's user");
            let status = self.client.get(self.url("/")).send().await?.status();
            ensure!(status == StatusCode::UNAUTHORIZED, "a stranger got {status}");
        }
        if case.caches {
            let before = self.instance.origin.requests()?;
            for path in case.paths() {
                self.answer(&path).await.with_context(|| path.clone())?;
            }
            // The origin counts the question itself.
            ensure!(self.instance.origin.requests()? == before + 1, "a repeated request is no hit");
        }
        if !case.routes.has_default() {
            let status = self.request("/unrouted").send().await?.status();
            ensure!(!status.is_success(), "a path with no route got {status}");
        }
        Ok(choices)
    }

    fn url(&self, path: &str) -> String {
        format!("{}://localhost:{}{path}", self.instance.scheme(), self.instance.listen.port())
    }

    fn request(&self, path: &str) -> RequestBuilder {
        let mut request = match self.instance.case.post_bytes {
            Some(bytes) => self.client.post(self.url(path)).body("x".repeat(bytes)),
            None => self.client.get(self.url(path)),
        };
        for (name, value) in self.instance.case.headers() {
            request = request.header(name, value);
        }
        request
    }

    async fn answer(&self, path: &str) -> anyhow::Result<Option<Compressed>> {
        let case = self.instance.case;
        let response = self.request(path).send().await?;
        ensure!(response.status() == StatusCode::OK, "the status is {}", response.status());
        let is_http2 = response.version() == Version::HTTP_2;
        ensure!(is_http2 == (case.client == Client::TlsHttp2), "it is {:?}", response.version());
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let is_edited = header("x-frame-options").is_some();
        ensure!(is_edited || !case.edits_headers, "the headers are not edited");
        let coding = header("content-encoding");
        let should_compress = case.compresses && case.is_browser && content::is_text(path);
        let name = coding.as_deref().unwrap_or("identity");
        ensure!(coding.is_some() == should_compress, "the coding is {name}");
        let body = response.bytes().await?;
        ensure!(decode(name, &body)? == content::body(path), "the body is not the one expected");
        Ok(coding.map(|coding| Compressed { coding, bytes: body.len() }))
    }
}

fn decode(coding: &str, body: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut decoder: Box<dyn Read + '_> = match coding {
        "identity" => Box::new(body),
        "gzip" => Box::new(flate2::read::GzDecoder::new(body)),
        "br" => Box::new(brotli::Decompressor::new(body, 4_096)),
        "zstd" => Box::new(zstd::Decoder::new(body)?),
        _ => bail!("the coding {coding} is unknown"),
    };
    let mut decoded = Vec::new();
    decoder.read_to_end(&mut decoded).with_context(|| format!("the body is not {coding}"))?;
    Ok(decoded)
}
