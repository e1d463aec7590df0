//! An ACME server that validates nothing, and fails as a test tells it to.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;

const DAY: Duration = Duration::from_secs(86_400);

/// Given a request's path, and the name that it concerns, gives the answer that replaces the usual one.
type Fault = Box<dyn FnMut(&str, &str) -> Option<Reply> + Send>;

/// Every path that ends in `/dir` is a directory. All share the other URLs.
pub struct Ca {
    pub server: Backend,
    state: Arc<Mutex<State>>,
}

struct State {
    url: String,
    authority: Authority,
    /// Each order's name, and its certificate once it is finalized.
    orders: Vec<(String, Option<String>)>,
    fault: Fault,
}

struct RequestedKey(Vec<u8>);

impl rcgen::PublicKeyData for RequestedKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P384_SHA384
    }
}

impl Ca {
    pub async fn start() -> Self {
        let [server] = backends().await;
        let state = Arc::new(Mutex::new(State {
            url: format!("http://{server}"),
            authority: Authority::new(),
            orders: Vec::new(),
            fault: Box::new(|_, _| None),
        }));
        let shared = state.clone();
        server.behave(move |request| {
            let envelope: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let payload = serde_json::from_slice(&decode(&envelope["payload"])).unwrap_or_default();
            shared.lock().answer(&request.path, &payload).header("Replay-Nonce", "nonce")
        });
        Self { server, state }
    }

    pub fn fail(&self, fault: impl FnMut(&str, &str) -> Option<Reply> + Send + 'static) {
        self.state.lock().fault = Box::new(fault);
    }

    pub fn recover(&self) {
        self.fail(|_, _| None);
    }

    /// How many requests for `path` have come.
    pub fn calls(&self, path: &str) -> usize {
        self.server.got(path).len()
    }

    /// How many certificates have been issued.
    pub fn issued(&self) -> usize {
        self.state.lock().orders.iter().filter(|(_, certificate)| certificate.is_some()).count()
    }

    /// Whether `gateway` proves `name` with a certificate from this CA.
    pub async fn has_certified(&self, gateway: &Gateway, name: &str) -> bool {
        let client = self.state.lock().authority.client().resolve(name, gateway.address);
        let url = format!("https://{name}:{}/", gateway.address.port());
        client.build().unwrap().get(url).send().await.is_ok()
    }

    pub async fn until_certified(&self, gateway: &Gateway, name: &str) {
        let what = format!("{name} has its certificate");
        eventually(&what, async || self.has_certified(gateway, name).await).await;
    }

    /// A chain and its key, as if from an earlier order that is `age` old.
    pub fn earlier_certificate(&self, name: &str, age: Duration) -> String {
        let key = rcgen::KeyPair::try_from(super::CERTIFICATE_KEY).unwrap();
        let begins = SystemTime::now() - age;
        let chain = self.state.lock().authority.certify(name, &key, begins..begins + 90 * DAY);
        let stored = BASE64_STANDARD.encode(super::CERTIFICATE_KEY);
        format!("{chain}\n-----BEGIN PRIVATE KEY-----\n{stored}\n-----END PRIVATE KEY-----\n")
    }
}

fn decode(text: &Value) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(text.as_str().unwrap_or_default()).unwrap()
}

impl State {
    fn answer(&mut self, path: &str, payload: &Value) -> Reply {
        let url = self.url.clone();
        let (resource, id) = path.rsplit_once('/').unwrap();
        let id = id.parse::<usize>().ok();
        let ordered = payload["identifiers"][0]["value"].as_str().unwrap_or_default();
        let name = id.map_or(ordered, |id| &self.orders[id].0).to_owned();
        if let Some(reply) = (self.fault)(path, &name) {
            return reply;
        }
        match (resource, id) {
            _ if path.ends_with("/dir") => Reply::ok().body(
                json!({"newNonce": format!("{url}/nonce"), "newAccount": format!("{url}/new-account"), "newOrder": format!("{url}/new-order")}).to_string(),
            ),
            _ if path == "/nonce" => Reply::ok().body(""),
            _ if path == "/new-account" => {
                Reply::status(201).header("Location", &format!("{url}/account")).body("{}")
            }
            _ if path == "/new-order" => {
                self.orders.push((name, None));
                self.order(self.orders.len() - 1)
            }
            ("/order", Some(id)) => self.order(id),
            ("/authorization", Some(_)) => Reply::ok().body(
                json!({"status": "valid", "identifier": {"type": "dns", "value": name}, "challenges": []}).to_string(),
            ),
            ("/finalize", Some(id)) => {
                // The gateway's P-384 key is a bit string of 98 bytes, which holds an uncompressed point.
                let request = decode(&payload["csr"]);
                let point = memchr::memmem::find(&request, &[3, 98, 0, 4]).unwrap() + 3;
                let key = RequestedKey(request[point..point + 97].into());
                let now = SystemTime::now();
                self.orders[id].1 = Some(self.authority.certify(&name, &key, now - DAY..now + 89 * DAY));
                self.order(id)
            }
            ("/certificate", Some(id)) => Reply::ok().body(self.orders[id].1.clone().unwrap()),
            _ => Reply::status(404),
        }
    }

    fn order(&self, id: usize) -> Reply {
        let url = |resource: &str| format!("{}/{resource}/{id}", self.url);
        let is_issued = self.orders[id].1.is_some();
        let order = json!({
            "status": if is_issued { "valid" } else { "ready" },
            "authorizations": [url("authorization")],
            "finalize": url("finalize"),
            "certificate": is_issued.then(|| url("certificate")),
        });
        Reply::ok().header("Location", &url("order")).body(order.to_string())
    }
}
