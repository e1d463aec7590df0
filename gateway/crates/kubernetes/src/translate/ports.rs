//! The configuration's listeners. All of the API's listeners on one port become one of those.

use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_config::{CheckedListener, CheckedRoute, ConfigError, HeldFiles, MAX_LISTENERS};
use serde_json::{Value, json};

use super::Deployment;
use super::hostnames::widenings;
use super::listeners::{Listener, Listeners};
use super::memo::Memo;
use crate::status::Fault;

/// One port of the Gateway, validated.
pub struct Port {
    /// A listener for each local address.
    pub listeners: Vec<CheckedListener>,
    /// The routes that keep a request from falling to the routes of a listener with a wider hostname.
    pub isolating_routes: Vec<CheckedRoute>,
}

#[derive(Default)]
pub struct Ports(Memo<i64, Settings, Result<Arc<Port>, Fault>>);

#[derive(PartialEq)]
struct Settings {
    /// The keys of a listener, but for its address.
    listener: Value,
    files: HeldFiles,
    /// The hostnames that a wider hostname on the same port covers.
    covered: Vec<String>,
}

/// The `name` of the configuration's listeners on `port`.
pub fn listener_name(port: i64) -> String {
    format!("port-{port}")
}

impl Ports {
    /// Validates each port that a listener serves. A port that fails refuses its own listeners.
    pub fn open(&mut self, deployment: &Deployment, listeners: &mut Listeners) -> Vec<Arc<Port>> {
        let mut open = Vec::new();
        let mut numbers = Vec::new();
        // Past the limit, the ports of the youngest ListenerSets are the ones to go without.
        for listener in listeners.all.iter().filter(|listener| listener.serves()) {
            if !numbers.contains(&listener.spec.port) {
                numbers.push(listener.spec.port);
            }
        }
        for number in numbers {
            let checked = if (open.len() + 1) * deployment.bind.len() > MAX_LISTENERS {
                let message = format!("the limit of {MAX_LISTENERS} listening sockets is reached");
                Err(Fault::new("PortUnavailable", message))
            } else {
                let settings = settings(deployment, listeners, number);
                self.0.get(number, settings, |settings| check(deployment, number, settings))
            };
            match checked {
                Ok(port) => open.push(port),
                Err(fault) => {
                    for listener in listeners.all.iter_mut().filter(|own| own.spec.port == number) {
                        listener.refusal.get_or_insert_with(|| fault.clone());
                    }
                }
            }
        }
        self.0.forget_unused();
        open
    }
}

fn settings(deployment: &Deployment, listeners: &Listeners, port: i64) -> Settings {
    let serving = listeners.all.iter().filter(|own| own.spec.port == port && own.serves());
    let serving: Vec<&Listener> = serving.collect();
    let mut listener =
        json!({"name": listener_name(port), "proxy_protocol": deployment.proxy_protocol});
    let mut files = HeldFiles::new();
    if serving.iter().any(|own| own.has_tls()) {
        let mut certificates = Vec::new();
        for own in serving {
            for pair in &own.certificates {
                let mut entry = pair.settings(&mut files);
                entry["host"] = own.hostname().into();
                certificates.push(entry);
            }
        }
        listener["tls"] = json!({"certificates": certificates, "strict_sni": true});
        if let Some(check) = listeners.client_checks.get(&port) {
            files.insert("ca.crt".into(), check.authorities.clone().into());
            listener["tls"]["client_ca"] = "ca.crt".into();
            if check.is_insecure_fallback {
                listener["tls"]["client_auth"] = "unverified".into();
            }
        }
    } else {
        // A GRPCRoute on a plain listener needs HTTP/2 with prior knowledge.
        listener["h2c"] = true.into();
    }
    let hostnames = &listeners.by_port[&port];
    let is_covered = |own: &&String| widenings(own).skip(1).any(|own| hostnames.contains_key(&own));
    let mut covered = Vec::from_iter(hostnames.keys().filter(is_covered).cloned());
    covered.sort();
    Settings { listener, files, covered }
}

fn check(deployment: &Deployment, port: i64, settings: &Settings) -> Result<Arc<Port>, Fault> {
    let base = &deployment.base;
    let unsupported = |error: ConfigError| Fault::new("UnsupportedValue", error);
    let number = u16::try_from(port).map_err(|error| Fault::new("PortUnavailable", error))?;
    let mut listeners = Vec::new();
    for &ip in &deployment.bind {
        let address = SocketAddr::new(ip, number);
        base.check_listener_address(address)
            .map_err(|error| Fault::new("PortUnavailable", error))?;
        let mut listener = settings.listener.clone();
        listener["address"] = address.to_string().into();
        listeners.push(base.listener(&listener, &settings.files).map_err(unsupported)?);
    }
    // A hostname that is no valid name matches no request, and its routes say so.
    let isolating_routes = settings.covered.iter().filter_map(|host| {
        let on = [listener_name(port)];
        let route =
            json!({"listeners": on, "host": host, "priority": -1, "respond": {"status": 404}});
        base.route(&route).ok()
    });
    Ok(Arc::new(Port { listeners, isolating_routes: isolating_routes.collect() }))
}
