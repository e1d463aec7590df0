//! An ACME server that validates nothing, and fails as a test tells it to.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use instant_acme::CertificateIdentifier;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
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
    orders: Vec<Order>,
    fault: Fault,
    /// Given the number of an order, gives the renewal information for its certificate.
    renewal_info: Option<Box<dyn Fn(usize) -> Reply + Send>>,
}

struct Order {
    name: String,
    /// What the gateway sent to place it.
    request: Value,
    certificate: Option<String>,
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
            renewal_info: None,
        }));
        let shared = state.clone();
        server.behave(move |request| {
            let payload = payload_of(&request.body);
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

    pub fn offer_renewal_info(&self, answer: impl Fn(usize) -> Reply + Send + 'static) {
        self.state.lock().renewal_info = Some(Box::new(answer));
    }

    /// What the certificate of this order is known by in renewal information.
    pub fn certificate_id(&self, order: usize) -> String {
        self.state.lock().orders[order].certificate_id().unwrap()
    }

    /// What the requests for `path` have said.
    pub fn payloads(&self, path: &str) -> Vec<Value> {
        self.server.got(path).iter().map(|request| payload_of(&request.body)).collect()
    }

    /// How many requests for `path` have come.
    pub fn calls(&self, path: &str) -> usize {
        self.server.got(path).len()
    }

    /// How many certificates have been issued.
    pub fn issued(&self) -> usize {
        self.state.lock().orders.iter().filter(|order| order.certificate.is_some()).count()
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

fn payload_of(body: &[u8]) -> Value {
    let envelope: Value = serde_json::from_slice(body).unwrap_or_default();
    serde_json::from_slice(&decode(&envelope["payload"])).unwrap_or_default()
}

impl Order {
    fn certificate_id(&self) -> Option<String> {
        let der = CertificateDer::from_pem_slice(self.certificate.as_ref()?.as_bytes()).unwrap();
        Some(CertificateIdentifier::try_from(&der).unwrap().to_string())
    }
}

impl State {
    fn answer(&mut self, path: &str, payload: &Value) -> Reply {
        let url = self.url.clone();
        let (resource, id) = path.rsplit_once('/').unwrap();
        let id = id.parse::<usize>().ok();
        let ordered = payload["identifiers"][0]["value"].as_str().unwrap_or_default();
        let name = id.map_or(ordered, |id| &self.orders[id].name).to_owned();
        if let Some(reply) = (self.fault)(path, &name) {
            return reply;
        }
        match (resource, id) {
            _ if path.ends_with("/dir") => self.directory(),
            _ if path == "/nonce" => Reply::ok().body(""),
            _ if path == "/new-account" => {
                Reply::status(201).header("Location", &format!("{url}/account")).body("{}")
            }
            _ if path == "/new-order" => {
                self.orders.push(Order { name, request: payload.clone(), certificate: None });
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
                let is_short = self.orders[id].request["profile"] == "shortlived";
                let validity = now - DAY..now + if is_short { 5 * DAY } else { 89 * DAY };
                let certificate = self.authority.certify_with(&name, &key, validity, |params| {
                    params.use_authority_key_identifier_extension = self.renewal_info.is_some();
                });
                self.orders[id].certificate = Some(certificate);
                self.order(id)
            }
            ("/certificate", Some(id)) => Reply::ok().body(self.orders[id].certificate.clone().unwrap()),
            ("/renewal-info", _) => {
                let is_asked = |order: &Order| order.certificate_id().is_some_and(|id| path.ends_with(&id));
                self.renewal_info.as_ref().unwrap()(self.orders.iter().position(is_asked).unwrap())
            }
            _ => Reply::status(404),
        }
    }

    fn directory(&self) -> Reply {
        let url = |resource: &str| format!("{}/{resource}", self.url);
        let directory = json!({
            "newNonce": url("nonce"),
            "newAccount": url("new-account"),
            "newOrder": url("new-order"),
            "renewalInfo": self.renewal_info.as_ref().map(|_| url("renewal-info")),
            "meta": {"profiles": {"classic": "90 days", "shortlived": "6 days"}},
        });
        Reply::ok().body(directory.to_string())
    }

    fn order(&self, id: usize) -> Reply {
        let url = |resource: &str| format!("{}/{resource}/{id}", self.url);
        let is_issued = self.orders[id].certificate.is_some();
        let order = json!({
            "status": if is_issued { "valid" } else { "ready" },
            "authorizations": [url("authorization")],
            "replaces": self.orders[id].request["replaces"],
            "finalize": url("finalize"),
            "certificate": is_issued.then(|| url("certificate")),
        });
        Reply::ok().header("Location", &url("order")).body(order.to_string())
    }
}
