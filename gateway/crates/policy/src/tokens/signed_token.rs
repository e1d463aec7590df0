//! A token in the compact form of RFC 7515: header, payload and signature.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use evenkeel_config::{KeySet, SignatureAlgorithm, SignatureCheck};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::tokens::claims::{Claims, Validity};
use crate::tokens::fault::TokenFault;

/// A token that is well formed. Nothing in it can be trusted until it is [verified](Self::verify).
pub struct SignedToken<'a> {
    pub validity: Validity,
    algorithm: SignatureAlgorithm,
    key_id: Option<String>,
    payload: Vec<u8>,
    /// The encoded header and payload, which the signature covers.
    message: &'a str,
    signature: &'a str,
}

/// Keys come only from the route's key set, so `jku`, `jwk`, `x5u` and `x5c` are never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

impl<'a> SignedToken<'a> {
    pub fn parse(token: &'a str) -> Result<Self, TokenFault> {
        let (message, signature) = token.rsplit_once('.').ok_or(TokenFault::Malformed)?;
        let (header, payload) = message.split_once('.').ok_or(TokenFault::Malformed)?;
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).or(Err(TokenFault::Malformed));
        let header: Header = from_json(&decode(header)?)?;
        let algorithm = SignatureAlgorithm::named(&header.alg).ok_or(TokenFault::Algorithm)?;
        if header.crit.is_some() {
            return Err(TokenFault::CriticalHeader);
        }
        let payload = decode(payload)?;
        let validity = from_json(&payload)?;
        Ok(Self { validity, algorithm, key_id: header.kid, payload, message, signature })
    }

    /// Checks the signature alone, and gives the claims that it vouches for.
    pub fn verify(&self, keys: &KeySet) -> Result<Claims, TokenFault> {
        let Self { algorithm, key_id, message, signature, .. } = self;
        match keys.check(*algorithm, key_id.as_deref(), message.as_bytes(), signature) {
            SignatureCheck::Valid => {
                Ok(Claims::new(self.validity.clone(), &from_json(&self.payload)?))
            }
            SignatureCheck::Invalid => Err(TokenFault::Signature),
            SignatureCheck::UnknownKey => Err(TokenFault::UnknownKey),
        }
    }
}

fn from_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, TokenFault> {
    serde_json::from_slice(bytes).or(Err(TokenFault::Malformed))
}
