//! An identity provider's keys, and the tokens that they sign.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaEncoding, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

/// RSA keys are slow to make, so all tests share one.
static RSA: LazyLock<RsaKeyPair> =
    LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());

pub struct SigningKey {
    /// The public half, as a key set lists it.
    pub jwk: Value,
    algorithm: &'static str,
    private: Private,
}

enum Private {
    Rsa(&'static dyn RsaEncoding),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// The time that lies this many seconds ahead, as a token gives it.
pub fn in_seconds(seconds: f64) -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() + seconds
}

pub fn key_set(keys: &[&SigningKey]) -> String {
    json!({"keys": keys.iter().map(|key| &key.jwk).collect::<Vec<_>>()}).to_string()
}

/// The part of a token that its signature covers.
pub fn signing_input(header: &Value, claims: &Value) -> String {
    format!("{}.{}", base64url(header.to_string()), base64url(claims.to_string()))
}

impl SigningKey {
    pub fn new(id: &str, algorithm: &'static str) -> Self {
        let rsa = |padding: &'static dyn RsaEncoding| {
            let PublicKeyComponents::<Vec<u8>> { n, e } = RSA.public_key().into();
            (json!({"kty": "RSA", "n": base64url(n), "e": base64url(e)}), Private::Rsa(padding))
        };
        let ecdsa = |curve: &str, kind| {
            let pair = EcdsaKeyPair::generate(kind).unwrap();
            let point = &pair.public_key().as_ref()[1..];
            let (x, y) = point.split_at(point.len() / 2);
            let jwk = json!({"kty": "EC", "crv": curve, "x": base64url(x), "y": base64url(y)});
            (jwk, Private::Ecdsa(pair))
        };
        let (mut jwk, private) = match algorithm {
            "RS256" => rsa(&signature::RSA_PKCS1_SHA256),
            "RS512" => rsa(&signature::RSA_PKCS1_SHA512),
            "PS256" => rsa(&signature::RSA_PSS_SHA256),
            "ES256" => ecdsa("P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => ecdsa("P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "EdDSA" | "Ed25519" => {
                let pair = Ed25519KeyPair::generate().unwrap();
                let jwk =
                    json!({"kty": "OKP", "crv": "Ed25519", "x": base64url(pair.public_key())});
                (jwk, Private::Ed25519(pair))
            }
            other => panic!("no key for {other}"),
        };
        (jwk["kid"], jwk["alg"]) = (id.into(), algorithm.into());
        Self { jwk, algorithm, private }
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_with_header(&json!({"alg": self.algorithm, "kid": self.jwk["kid"]}), claims)
    }

    /// Signs with the key's own algorithm, whatever `header` says.
    pub fn sign_with_header(&self, header: &Value, claims: &Value) -> String {
        let (input, random) = (signing_input(header, claims), SystemRandom::new());
        let signature = match &self.private {
            Private::Rsa(padding) => {
                let mut signature = vec![0; RSA.public_modulus_len()];
                RSA.sign(*padding, &random, input.as_bytes(), &mut signature).unwrap();
                base64url(signature)
            }
            Private::Ecdsa(pair) => base64url(pair.sign(&random, input.as_bytes()).unwrap()),
            Private::Ed25519(pair) => base64url(pair.sign(input.as_bytes())),
        };
        format!("{input}.{signature}")
    }
}
