//! Which coding a client gets, and what compression does to validators, digests and empty responses.

use std::io::Read;
use std::sync::Arc;

use reqwest::Method;

use crate::harness::*;

/// As much as a decoder gets out of `bytes`, and whether they are a complete body.
fn decoded(coding: &str, bytes: &[u8]) -> (String, bool) {
    let mut decoder: Box<dyn Read> = match coding {
        "zstd" => {
            let mut decoder = zstd::Decoder::new(bytes).unwrap();
            // Browsers refuse a window over 8 MB (RFC 9659).
            decoder.window_log_max(23).unwrap();
            Box::new(decoder)
        }
        "br" => Box::new(brotli::Decompressor::new(bytes, 4_096)),
        "gzip" => Box::new(flate2::read::GzDecoder::new(bytes)),
        _ => Box::new(bytes),
    };
    let mut plain = Vec::new();
    let is_complete = decoder.read_to_end(&mut plain).is_ok();
    (String::from_utf8(plain).unwrap(), is_complete)
}

/// A response's coding, and its body after decoding.
pub async fn coding_and_text(response: reqwest::Response) -> (String, String) {
    let coding = response.headers().get("content-encoding");
    let coding = coding.map_or("", |coding| coding.to_str().unwrap()).to_owned();
    let (text, is_complete) = decoded(&coding, &response.bytes().await.unwrap());
    assert!(is_complete, "{coding}");
    (coding, text)
}

pub fn records(count: usize) -> String {
    (0..count).map(|id| format!("{{\"id\":{id},\"score\":{}}}\n", id * 7_919 % 1_009)).collect()
}

#[tokio::test]
async fn a_client_gets_the_coding_that_it_prefers() {
    let [a] = backends().await;
    let routes = "routes: [{pool: app, compression: true}]";
    let gateway =
        Gateway::start(&format!("{H2C}{routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    for text in [records(100), records(15_000)] {
        a.always(Reply::ok().header("Content-Type", "application/json").body(&text));
        for builder in [client(), client().http2_prior_knowledge()] {
            let client = builder.build().unwrap();
            for (accepted, expected) in [
                ("gzip, deflate, br, zstd", "zstd"),
                ("gzip, deflate, BR", "br"),
                ("zstd;q=0.5, br;q=0, *", "gzip"),
                ("identity, gzip;q=0.9", ""),
            ] {
                let request = client.get(format!("http://{}/", gateway.address));
                let response = request.header("accept-encoding", accepted).send().await.unwrap();
                assert_eq!(response.headers()["vary"], "Accept-Encoding");
                let (coding, got) = coding_and_text(response).await;
                assert!(coding == expected && got == text, "{accepted}: {coding}");
            }
        }
    }
}

#[tokio::test]
async fn every_coding_passes_each_piece_of_a_stream_on_at_once() {
    let [a] = backends().await;
    let routes = "routes: [{pool: app, compression: true}]";
    let gateway = Gateway::start(&format!("{routes}\npools: {{app: {{backends: [{a}]}}}}")).await;
    let lines = ["{\"step\": 1}\n", "{\"step\": 2}\n", "{\"step\": 3}\n"];
    for coding in ["zstd", "br", "gzip"] {
        let pace = Arc::default();
        a.always(Reply::ok().header("Content-Type", "application/x-ndjson").chunks(&lines, &pace));
        let request = gateway.request(Method::GET, "/").header("accept-encoding", coding);
        let mut response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-encoding"], coding);
        let mut got = Vec::new();
        for line in lines {
            while !decoded(coding, &got).0.ends_with(line) {
                got.extend(response.chunk().await.unwrap().unwrap());
            }
            pace.notify_one();
        }
        got.extend(response.bytes().await.unwrap());
        assert_eq!(decoded(coding, &got), (lines.concat(), true));
    }
}

#[tokio::test]
async fn types_and_no_transform_decide_what_is_compressed() {
    let [a] = backends().await;
    a.behave(|request| {
        Reply::ok().header("Content-Type", request.header("x-type").unwrap()).body(records(100))
    });
    let gateway = Gateway::start(&format!(
        "routes:
  - {{pool: app, compression: 'TRUE'}}
  - {{path: /listed, pool: app, compression: {{types: [Image/BMP, text/*]}}}}
  - {{path: /all, pool: app, compression: {{types: '*'}}}}
  - {{path: /fixed, pool: app, compression: true, response_headers: {{add: {{Cache-Control: no-transform}}}}}}
pools: {{app: {{backends: [{a}]}}}}"
    ))
    .await;
    for (path, kind, is_compressed) in [
        ("/", "application/wasm", true),
        ("/", "font/ttf", true),
        ("/", "image/svg+xml", true),
        ("/", "font/woff2", false),
        ("/", "image/bmp", false),
        ("/listed", "image/bmp", true),
        ("/listed", "TEXT/css; charset=utf-8", true),
        ("/listed", "application/json", false),
        ("/all", "image/png", true),
        ("/all", "text/event-stream", false),
        ("/all", "application/grpc+json", false),
        ("/fixed", "text/plain", false),
    ] {
        let request = gateway.request(Method::GET, path).header("x-type", kind);
        let response = request.header("accept-encoding", "zstd").send().await.unwrap();
        let got = ["content-encoding", "vary"].map(|name| response.headers().contains_key(name));
        assert_eq!(got, [is_compressed; 2], "{path} {kind}");
    }
    let mistake = "routes: [{respond: {status: 204}, compression: {types: [json]}}]";
    assert_contains(&gateway.try_reload(mistake).await.1, "`json` is not a media type");
}

#[tokio::test]
async fn headers_stay_true_to_the_bytes_that_the_client_has() {
    let [a] = backends().await;
    a.behave(|request| match request.header("if-none-match") {
        Some(_) => {
            Reply::status(304).header("ETag", "\"1\"").header("Content-Digest", "plain").body("")
        }
        None => Reply::ok()
            .header("ETag", "\"1\"")
            .header("Content-Type", "text/plain")
            .header("Content-Digest", "sha-256=:AA==:")
            .body("x".repeat(300)),
    });
    let empty = serve_http2(async |_, mut respond| {
        let head = http::Response::builder().header("content-type", "text/plain");
        respond.send_response(head.body(()).unwrap(), true).unwrap();
    })
    .await;
    let gateway = Gateway::start(&format!(
        "{H2C}routes: [{{pool: app, compression: true}}, {{path: /empty, pool: h2, compression: true}}]
pools: {{app: {{backends: [{a}]}}, h2: {{backends: [{empty}], protocol: http2}}}}"
    ))
    .await;
    for builder in [client(), client().http2_prior_knowledge()] {
        let client = builder.build().unwrap();
        for (path, field, expected) in [
            ("/", ("x-none", ""), "gzip|W/\"1\"|Accept-Encoding|"),
            ("/", ("if-none-match", "W/\"1\""), "|W/\"1\"|Accept-Encoding|"),
            ("/", ("if-none-match", "\"1\""), "|\"1\"|Accept-Encoding|plain"),
            ("/empty", ("x-none", ""), "|||"),
        ] {
            let request = client.request(Method::GET, format!("http://{}{path}", gateway.address));
            let request = request.header("accept-encoding", "gzip").header(field.0, field.1);
            let response = request.send().await.unwrap();
            let got = ["content-encoding", "etag", "vary", "content-digest"].map(|name| {
                response.headers().get(name).map_or("", |value| value.to_str().unwrap())
            });
            assert_eq!(got.join("|"), expected, "{path} {field:?}");
            assert_eq!(response.bytes().await.unwrap().is_empty(), !expected.starts_with("gzip"));
        }
    }
}
