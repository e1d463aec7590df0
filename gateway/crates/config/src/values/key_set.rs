//! A JSON Web Key Set (RFC 7517): the public keys with which a provider's tokens are verified.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

pub const MAX_KEY_SET_BYTES: usize = 1 << 20;
/// This bounds the work that one forged token can cause.
const MAX_KEYS_TRIED: usize = 8;

/// The keys of a set that can verify signatures. There is no shared secret among them, so a token that is
/// signed with a public key as its HMAC secret never passes.
pub struct KeySet {
    keys: Vec<Key>,
    /// Why each of the set's other keys cannot be used.
    pub skipped: Vec<&'static str>,
}

struct Key {
    id: Option<String>,
    /// The algorithms that fit the key's type and its `alg`. A token cannot choose another.
    algorithms: Vec<SignatureAlgorithm>,
    public: DecodingKey,
}

/// An `alg` that signs with a private key. `none` and HMAC cannot be expressed.
#[derive(Clone, Copy, PartialEq)]
pub struct SignatureAlgorithm(Algorithm);

#[derive(Debug, PartialEq)]
pub enum SignatureCheck {
    Valid,
    /// The key that the token names did not make the signature.
    Invalid,
    /// No key here made the signature, but a newer set might have the one that did.
    UnknownKey,
}

impl SignatureAlgorithm {
    pub fn named(name: &str) -> Option<Self> {
        use Algorithm::*;
        match name.parse() {
            Ok(own @ (RS256 | RS384 | RS512 | PS256 | PS384 | PS512 | ES256 | ES384 | EdDSA)) => {
                Some(Self(own))
            }
            // RFC 9864 gives EdDSA the name of its curve.
            _ => (name == "Ed25519").then_some(Self(EdDSA)),
        }
    }
}

impl KeySet {
    /// Fails only if `document` is no key set at all. An error never quotes the document.
    pub fn parse(document: &[u8]) -> Result<Self, String> {
        if document.len() > MAX_KEY_SET_BYTES {
            return Err("exceeds the limit of 1 MiB for a key set".into());
        }
        let document = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
        let root: Value = serde_json::from_slice(document)
            .map_err(|error| format!("is not a key set in JSON: {error}"))?;
        let Some(listed) = root["keys"].as_array() else {
            return Err(match root.get("jwks_uri") {
                Some(_) => "is an OpenID configuration, not a key set; use its `jwks_uri`".into(),
                None => "is not a key set, since it has no list of `keys`".into(),
            });
        };
        let mut set = Self { keys: Vec::new(), skipped: Vec::new() };
        for key in listed {
            match WrittenKey::deserialize(key).or(Err(MALFORMED)).and_then(WrittenKey::into_key) {
                Ok(key) => set.keys.push(key),
                Err(why) => set.skipped.push(why),
            }
        }
        Ok(set)
    }

    pub fn usable_keys(&self) -> usize {
        self.keys.len()
    }

    /// Why no token can pass, if that is so.
    pub fn fault(&self) -> Option<String> {
        self.keys.is_empty().then(|| match self.skipped.first() {
            Some(why) => format!("has no usable key; the first {why}"),
            None => "lists no key".into(),
        })
    }

    /// Checks `signature`, in base64url, with the keys whose ID is `key_id`. If there are none, it tries the
    /// keys that have no ID, or every key for a token that names none.
    pub fn check(
        &self,
        algorithm: SignatureAlgorithm,
        key_id: Option<&str>,
        message: &[u8],
        signature: &str,
    ) -> SignatureCheck {
        let is_named = |key: &Key| key_id.is_some() && key.id.as_deref() == key_id;
        let is_known = self.keys.iter().any(is_named);
        let is_candidate = |key: &&Key| {
            let may_be_meant =
                if is_known { is_named(key) } else { key_id.is_none() || key.id.is_none() };
            may_be_meant && key.algorithms.contains(&algorithm)
        };
        let has_signed = |key: &Key| {
            jsonwebtoken::crypto::verify(signature, message, &key.public, algorithm.0)
                .unwrap_or(false)
        };
        if self.keys.iter().filter(is_candidate).take(MAX_KEYS_TRIED).any(has_signed) {
            SignatureCheck::Valid
        } else if is_known {
            SignatureCheck::Invalid
        } else {
            SignatureCheck::UnknownKey
        }
    }
}

const MALFORMED: &str = "is malformed";

/// One item of `keys`, with the members of RFC 7518, section 6, and RFC 8037.
#[derive(Deserialize)]
struct WrittenKey {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    purpose: Option<String>,
    key_ops: Option<Vec<String>>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

impl WrittenKey {
    fn into_key(self) -> Result<Key, &'static str> {
        use Algorithm::*;
        if self.purpose.as_ref().is_some_and(|purpose| purpose != "sig")
            || self.key_ops.as_ref().is_some_and(|all| !all.iter().any(|own| own == "verify"))
        {
            return Err("is not for signatures");
        }
        let (public, of_type): (_, &[Algorithm]) = match (&*self.kty, self.crv.as_deref()) {
            ("RSA", _) => (self.rsa()?, &[RS256, RS384, RS512, PS256, PS384, PS512]),
            ("EC", Some("P-256")) => (self.point(32)?, &[ES256]),
            ("EC", Some("P-384")) => (self.point(48)?, &[ES384]),
            ("OKP", Some("Ed25519")) => (self.ed25519()?, &[EdDSA]),
            ("oct", _) => return Err("is a shared secret"),
            _ => return Err("is not of type RSA, P-256, P-384 or Ed25519"),
        };
        let mut algorithms: Vec<_> = of_type.iter().copied().map(SignatureAlgorithm).collect();
        if let Some(name) = &self.alg {
            algorithms.retain(|&own| Some(own) == SignatureAlgorithm::named(name));
        }
        if algorithms.is_empty() {
            return Err("has an `alg` that does not fit its type");
        }
        Ok(Key { id: self.kid, algorithms, public })
    }

    fn rsa(&self) -> Result<DecodingKey, &'static str> {
        let (modulus, exponent) = (number(&self.n)?, number(&self.e)?);
        if !(256..=1024).contains(&modulus.len()) {
            return Err("is an RSA key outside 2048 to 8192 bits");
        }
        Ok(DecodingKey::from_rsa_raw_components(&modulus, &exponent))
    }

    /// The uncompressed point of SEC 1, whose coordinates have `width` bytes each.
    fn point(&self, width: usize) -> Result<DecodingKey, &'static str> {
        let mut point = vec![4];
        for coordinate in [number(&self.x)?, number(&self.y)?] {
            let padding = width.checked_sub(coordinate.len()).ok_or(MALFORMED)?;
            point.extend(std::iter::repeat_n(0, padding).chain(coordinate));
        }
        Ok(DecodingKey::from_ec_der(&point))
    }

    fn ed25519(&self) -> Result<DecodingKey, &'static str> {
        let key = bytes(&self.x)?;
        if key.len() == 32 { Ok(DecodingKey::from_ed_der(&key)) } else { Err(MALFORMED) }
    }
}

/// Some providers pad their base64url, although RFC 7515 forbids it.
fn bytes(member: &Option<String>) -> Result<Vec<u8>, &'static str> {
    let text = member.as_deref().ok_or(MALFORMED)?.trim_end_matches('=');
    BASE64_URL_SAFE_NO_PAD.decode(text).or(Err(MALFORMED))
}

/// A big-endian number without leading zeros, which some providers add as a sign and others drop.
fn number(member: &Option<String>) -> Result<Vec<u8>, &'static str> {
    let bytes = bytes(member)?;
    let start = bytes.iter().position(|&byte| byte != 0).ok_or(MALFORMED)?;
    Ok(bytes[start..].to_vec())
}
