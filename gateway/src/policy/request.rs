//! One request, from its head to its line in the log.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use http::header::{CONTENT_LENGTH, HOST, LOCATION, RETRY_AFTER};
use pingora_core::Result;
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::Session;
use tokio::time::Instant;

use super::attempts::Attempts;
use super::client::Client;
use super::compression::Compressor;
use super::connection::Serving;
use super::reply::Reply;
use super::router::{Refusal, Route, Router};
use super::routes::without_port;
use super::{headers, http10, path};
use crate::config::Redirect;
use crate::telemetry::InFlight;

pub const TOO_LARGE: Refusal = (413, "the body passes max_body_size");

pub struct RequestState {
    pub _in_flight: InFlight,
    pub serving: Serving,
    pub started: Instant,
    pub client: Option<Client>,
    pub route: Option<Arc<Route>>,
    /// `None` unless the request goes to a pool.
    pub exchange: Option<Attempts>,
    pub compressor: Option<Box<Compressor>>,
    /// Why the gateway answered itself, or the request ended early.
    pub cause: Option<Cow<'static, str>>,
}

/// The host that a request is for, and its path and query; `None` for a target that is no URL.
pub fn destination(request: &RequestHeader) -> Option<(&str, Cow<'_, [u8]>)> {
    let (in_target, target) = match request.raw_path() {
        b"*" if request.method == Method::OPTIONS => (None, b"/"[..].into()),
        raw => path::split_target(raw)?,
    };
    let authority =
        in_target.or_else(|| request.uri.authority().map(|authority| authority.as_str()));
    Some((
        authority.or_else(|| request.headers.get(HOST)?.to_str().ok()).unwrap_or_default(),
        target,
    ))
}

impl RequestState {
    /// Routes the request, or gives the answer that it gets instead.
    pub fn admit(
        &mut self,
        request: &RequestHeader,
        router: &Router,
        is_logged: bool,
    ) -> std::result::Result<(), Reply> {
        let server = &router.config.server;
        let client = self.client.insert(Client::of(request, &self.serving.0, server));
        let fields =
            request.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
        if (request.raw_path().len() + fields.sum::<usize>()) as u64 > server.max_header_size {
            return Err((431, "the head passes max_header_size").into());
        }
        let (authority, target) =
            destination(request).ok_or((400, "the target is not a path or an HTTP URL"))?;
        let route = self.route.insert(router.find(client.is_secure, authority, &target)?);

        if let Some(Err(wait)) =
            route.limiter.as_ref().map(|limiter| limiter.admit(client.ip, self.started))
        {
            let seconds = wait.as_secs_f64().ceil().to_string();
            return Err(Reply::from((429, "the client passes rate_limit"))
                .with(RETRY_AFTER, seconds.into()));
        }
        if let Some(redirect) =
            route.config.redirect.as_ref().filter(|r| r.to.is_some() || !client.is_secure)
        {
            let origin =
                origin(redirect, authority).ok_or((400, "a redirect needs a valid Host"))?;
            // A request sent to HTTPS must find this route again.
            let stripped = redirect.to.as_ref().and_then(|_| route.rewritten(&target));
            let target = stripped.unwrap_or_else(|| target.into_owned());
            return Err(Reply::status(redirect.status)
                .with(LOCATION, [origin.into_bytes(), target].concat()));
        }
        let length =
            request.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        if length.is_some_and(|length| route.is_too_large(length)) {
            return Err(TOO_LARGE.into());
        }
        let target = route.target.clone().ok_or((404, "no route"))?;
        self.exchange = Some(Attempts::new(target, is_logged, self.started));
        Ok(())
    }

    /// Turns a copy of the client's request into the backend's.
    pub fn prepare_request(
        &self,
        original: &RequestHeader,
        request: &mut RequestHeader,
    ) -> Result<()> {
        let (Some(client), Some(route), Some(exchange), Some((authority, target))) =
            (&self.client, &self.route, &self.exchange, destination(original))
        else {
            return Ok(());
        };
        let is_absolute = !matches!(original.raw_path(), [b'/' | b'*', ..]);
        if let Some(rewritten) =
            route.rewritten(&target).or_else(|| is_absolute.then(|| target.into_owned()))
        {
            request.set_raw_path(&rewritten)?;
            if !authority.is_empty() {
                request.insert_header(HOST, authority)?;
            }
        }
        client.introduce(request, authority)?;
        let edits = &route.config.request_headers;
        edits.remove.iter().for_each(|name| drop(request.remove_header(&name.1)));
        edits
            .set
            .iter()
            .try_for_each(|(name, value)| request.insert_header(name.0.clone(), &value.0))?;
        headers::for_backend(request, original.version, exchange)
    }

    /// Turns a final response, the backend's or the gateway's own, into the client's.
    pub fn prepare_response(
        &mut self,
        session: &mut Session,
        response: &mut ResponseHeader,
    ) -> Result<()> {
        if let Some(route) = &self.route {
            let edits = &route.config.response_headers;
            edits.remove.iter().for_each(|name| drop(response.remove_header(&name.1)));
            edits
                .set
                .iter()
                .try_for_each(|(name, value)| response.insert_header(name.0.clone(), &value.0))?;
            if route.config.compression {
                self.compressor = Compressor::negotiate(session.req_header(), response)?;
            }
        }
        http10::frame(session, response);
        if !session.is_http2() && !session.is_body_done() {
            self.serving.0.must_linger.store(true, Relaxed);
        }
        Ok(())
    }
}

fn origin(redirect: &Redirect, authority: &str) -> Option<String> {
    redirect.to.clone().or_else(|| {
        authority.parse::<http::uri::Authority>().ok()?;
        let port = redirect.port.filter(|&port| port != 443).map(|port| format!(":{port}"));
        Some(format!("https://{}{}", without_port(authority), port.unwrap_or_default()))
    })
}
