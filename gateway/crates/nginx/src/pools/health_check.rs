//! Tengine's `check` and the directives that go with it.

use anyhow::Result;

use crate::parse::directive::{Directive, Loss, printable};
use crate::parse::scope::Scope;
use crate::parse::values::{TIMES_MS, clamped, is_host, number, parameter, time_to_yaml};
use crate::yaml::Map;

/// Every value is written out, since few of Tengine's defaults are the gateway's.
pub fn read(upstream: &Scope<'_>) -> Result<Option<Map>> {
    let Some(check) = upstream.one("check") else { return Ok(None) };
    let (mut kind, mut interval, mut timeout, mut rise, mut fall, mut port) =
        ("tcp", 30_000, 1_000, 2, 5, 0);
    let within = |text, range| number(check, text).map(|value| clamped(check, value, range));
    for word in &check.args {
        match parameter(word) {
            ("interval", text) => interval = within(text, TIMES_MS)?,
            ("timeout", text) => timeout = within(text, TIMES_MS)?,
            ("rise", text) => rise = within(text, 1..=1_000)?,
            ("fall", text) => fall = within(text, 1..=1_000)?,
            ("port", text) => port = within(text, 0..=65_535)?,
            ("type", text @ ("tcp" | "http")) => kind = text,
            ("type", _) => check.remark(Loss::Changed, "has a type that becomes `tcp`"),
            ("default_down", "true") => {}
            (name, _) => check.remark(Loss::Changed, format!("loses `{}`", printable(name))),
        }
    }
    let request = if kind == "http" { http(upstream)? } else { Map::default() };
    let settings = Map::default()
        .with("type", kind)
        .and(request)
        .with("port", (port != 0).then_some(port))
        .with("interval", time_to_yaml(interval))
        .with("timeout", time_to_yaml(timeout))
        .with("rise", rise)
        .with("fall", fall);
    Ok(Some(settings))
}

fn http(upstream: &Scope<'_>) -> Result<Map> {
    let request = match upstream.one("check_http_send") {
        Some(send) => request(send)?,
        None => Map::default().with("path", "/"),
    };
    let mut statuses = Vec::new();
    for expect in upstream.all("check_http_expect_alive") {
        for word in &expect.args {
            match word.strip_prefix("http_") {
                Some(class @ ("2xx" | "3xx" | "4xx" | "5xx")) => statuses.push(class),
                _ => return Err(expect.invalid("takes http_2xx to http_5xx")),
            }
        }
    }
    Ok(request.with("statuses", statuses))
}

fn request(send: &Directive) -> Result<Map> {
    let mut lines = send.only()?.lines().filter(|line| !line.trim().is_empty());
    let mut start = lines.next().unwrap_or_default().split_whitespace();
    if start.next() != Some("GET") {
        send.remark(Loss::Changed, "is sent as a GET");
    }
    let is_path = |path: &&str| path.starts_with('/') && path.parse::<http::Uri>().is_ok();
    let path = start.next().filter(is_path).unwrap_or_else(|| {
        send.remark(Loss::Changed, "has no valid path, so / is asked for");
        "/"
    });
    let mut host = None;
    for line in lines {
        let (name, value) = line.split_once(':').unwrap_or_default();
        match &*name.to_ascii_lowercase() {
            "host" if is_host(value.trim()) => host = Some(value.trim()),
            "connection" => {}
            _ => send.remark(Loss::Changed, "loses its body and its headers other than Host"),
        }
    }
    Ok(Map::default().with("path", path).with("host", host))
}
