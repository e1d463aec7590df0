//! Key pairs from Secrets and CAs from ConfigMaps, each checked once for each of its contents.

use std::path::Path;
use std::sync::Arc;

use evenkeel_config::{HeldFiles, check_ca_bundle, check_key_pair};
use serde_json::{Value, json};

use super::memo::Memo;
use super::references::permitted;
use crate::cluster::{Cluster, ObjectId};
use crate::objects::builtin::{ConfigMap, Secret};
use crate::objects::{Key, Reference, Spec};
use crate::status::Fault;

#[derive(Default)]
pub struct Credentials {
    key_pairs: Memo<Key, Arc<Secret>, Result<(), String>>,
    authorities: Memo<Key, Arc<ConfigMap>, Result<(), String>>,
}

/// A Secret whose certificate and key are usable.
#[derive(Clone, PartialEq)]
pub struct KeyPair {
    name: Key,
    secret: Arc<Secret>,
}

impl KeyPair {
    /// Adds its two files to `files`, and returns the keys `cert` and `key` that name them.
    pub fn settings(&self, files: &mut HeldFiles) -> Value {
        let [cert, key] = self.add_files(files);
        json!({"cert": cert, "key": key})
    }

    fn add_files(&self, files: &mut HeldFiles) -> [String; 2] {
        let [cert, key] = ["tls.crt", "tls.key"].map(|file| format!("{}/{file}", self.name));
        files.insert(cert.clone(), self.secret.certificate.0.clone());
        files.insert(key.clone(), self.secret.key.0.clone());
        [cert, key]
    }
}

/// What a list of references to CAs comes to.
#[derive(Default)]
pub struct Authorities {
    /// The certificates of the references that are valid, in PEM.
    pub pem: String,
    /// A fault for each of the others.
    pub faults: Vec<Fault>,
}

impl Credentials {
    /// The key pair that `from` refers to. `reason` is that of any fault but a missing grant.
    pub fn key_pair(
        &mut self,
        cluster: &Cluster,
        from: &ObjectId,
        reference: &Reference,
        reason: &'static str,
    ) -> Result<KeyPair, Fault> {
        if !reference.is_to(Secret::KIND, Secret::KIND) {
            let kind = reference.kind_name();
            return Err(Fault::new(
                reason,
                format!("a certificate must be a Secret, not a {kind}"),
            ));
        }
        let name = permitted::<Secret>(cluster, from, reference)?;
        let Some(secret) = cluster.secrets.get(&name).map(|object| object.spec.clone()) else {
            let message = format!("there is no Secret {name} of the type kubernetes.io/tls");
            return Err(Fault::new(reason, message));
        };
        let checked = self.key_pairs.get(name.clone(), secret.clone(), |secret| {
            let mut files = HeldFiles::new();
            let names =
                KeyPair { name: name.clone(), secret: secret.clone() }.add_files(&mut files);
            check_key_pair(&names, &files).map_err(|error| format!("the Secret {name}: {error}"))
        });
        checked.map(|()| KeyPair { name, secret }).map_err(|error| Fault::new(reason, error))
    }

    /// The CAs that `from` refers to. `wrong_kind` is the reason for a reference to anything but a
    /// ConfigMap.
    pub fn authorities(
        &mut self,
        cluster: &Cluster,
        from: &ObjectId,
        references: &[Reference],
        wrong_kind: &'static str,
    ) -> Authorities {
        let mut authorities = Authorities::default();
        for reference in references {
            let bundle = match reference.is_to(ConfigMap::KIND, ConfigMap::KIND) {
                true => self.bundle(cluster, from, reference),
                false => {
                    let kind = reference.kind_name();
                    Err(Fault::new(wrong_kind, format!("a CA must be a ConfigMap, not a {kind}")))
                }
            };
            match bundle {
                Ok(pem) => authorities.pem.extend([pem.trim_start_matches('\u{feff}'), "\n"]),
                Err(fault) => authorities.faults.push(fault),
            }
        }
        authorities
    }

    fn bundle<'a>(
        &mut self,
        cluster: &'a Cluster,
        from: &ObjectId,
        reference: &Reference,
    ) -> Result<&'a str, Fault> {
        let invalid = |message: String| Fault::new("InvalidCACertificateRef", message);
        let name = permitted::<ConfigMap>(cluster, from, reference)?;
        let map = cluster.config_maps.get(&name);
        let map = &map.ok_or_else(|| invalid(format!("there is no ConfigMap {name}")))?.spec;
        let pem = map.authorities.as_deref();
        let pem = pem.ok_or_else(|| invalid(format!("the ConfigMap {name} has no key ca.crt")))?;
        let checked = self.authorities.get(name.clone(), map.clone(), |_| {
            let checked = check_ca_bundle(Path::new(&format!("ConfigMap {name}")), pem.as_bytes());
            checked.map_err(|error| error.to_string())
        });
        checked.map(|()| pem).map_err(invalid)
    }

    pub fn forget_unused(&mut self) {
        self.key_pairs.forget_unused();
        self.authorities.forget_unused();
    }
}
