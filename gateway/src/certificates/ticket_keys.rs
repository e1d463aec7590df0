//! The encryption of session tickets with keys that every gateway derives from the same secret.
//!
//! A ticket holds one sealed copy of its session for each secret that was in use, one after another:
//!
//! ```text
//! length of the rest (2 bytes) | hour since 1970 (4) | salt (16) | the session under AES-256-GCM | tag (16)
//! ```
//!
//! HKDF derives a copy's key from the secret, the client rules, the hour and the salt. No key is used twice, so the
//! nonce is fixed, and no number of gateways or tickets can exhaust a key. Two releases resume each other's
//! tickets only while this layout and `LABEL` stay the same.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use evenkeel_config::TicketSecret;
use serde::{Deserialize, Serialize};

const LABEL: &[u8] = b"evenkeel session ticket 1";
const HOUR: i64 = 3_600;
/// How long a ticket resumes at least, in seconds. The keys of its hour are accepted for up to an hour more.
pub const LIFETIME: u32 = 12 * HOUR as u32;
/// For this many seconds after a change, tickets are sealed with the previous secret too, for the gateways that
/// have not seen the new file yet.
const OVERLAP: i64 = 10 * 60;
/// This bounds the work that a client's ticket can cause, and is enough for a change every hour.
const MAX_REPLACED: usize = 12;
const MAX_COPIES: usize = 2;
const SALT_BYTES: usize = 16;

/// A digest of the rules by which a listener lets clients in. A ticket opens only under those that it was sealed under.
pub type ClientRules = [u8; 32];

/// The secret in use, and those that it has replaced. Times are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TicketKeys {
    current: TicketSecret,
    /// The latest comes first.
    replaced: Vec<Replaced>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Replaced {
    secret: TicketSecret,
    at: i64,
}

impl TicketKeys {
    pub fn new(current: TicketSecret) -> Self {
        Self { current, replaced: Vec::new() }
    }

    pub fn current(&self) -> &TicketSecret {
        &self.current
    }

    /// Makes `secret` the one in use, if it is not already, and forgets the secrets whose tickets have all expired.
    pub fn change_to(&mut self, secret: TicketSecret, now: i64) {
        let previous = std::mem::replace(&mut self.current, secret);
        self.replaced.insert(0, Replaced { secret: previous, at: now });
        self.replaced.retain(|old| old.secret != self.current && old.is_within(LIFETIME, now));
        self.replaced.truncate(MAX_REPLACED);
    }

    /// Returns `None` for a session that is too large for TLS to carry in a ticket.
    pub fn seal(&self, rules: &ClientRules, session: &[u8], now: i64) -> Option<Vec<u8>> {
        let hour = u32::try_from(now / HOUR).ok()?.to_be_bytes();
        let previous = self.replaced.first().filter(|old| old.is_within(OVERLAP, now));
        let mut ticket = Vec::new();
        for secret in [&self.current].into_iter().chain(previous.map(|old| &old.secret)) {
            let mut salt = [0; SALT_BYTES];
            aws_lc_rs::rand::fill(&mut salt).ok()?;
            let mut sealed = session.to_vec();
            let key = derive_key(secret, rules, &hour, &salt)?;
            key.seal_in_place_append_tag(fixed_nonce(), Aad::empty(), &mut sealed).ok()?;
            let length = u16::try_from(hour.len() + salt.len() + sealed.len()).ok()?;
            ticket.extend([&length.to_be_bytes()[..], &hour, &salt, &sealed].concat());
        }
        (ticket.len() <= u16::MAX.into()).then_some(ticket)
    }

    /// Returns the session in `ticket`, which may be any bytes that a client has sent.
    pub fn open(&self, rules: &ClientRules, mut ticket: &[u8], now: i64) -> Option<Vec<u8>> {
        for _ in 0..MAX_COPIES {
            let (length, rest) = ticket.split_first_chunk()?;
            let (copy, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            if let Some(session) = self.open_copy(rules, copy, now) {
                return Some(session);
            }
            ticket = rest;
        }
        None
    }

    fn open_copy(&self, rules: &ClientRules, copy: &[u8], now: i64) -> Option<Vec<u8>> {
        let (hour, rest) = copy.split_first_chunk()?;
        let (salt, sealed) = rest.split_first_chunk()?;
        let age_in_hours = now / HOUR - i64::from(u32::from_be_bytes(*hour));
        // The clock of the gateway that sealed the ticket may be in the next hour.
        if !(-1..=i64::from(LIFETIME) / HOUR).contains(&age_in_hours) {
            return None;
        }
        let replaced = self.replaced.iter().filter(|old| old.is_within(LIFETIME, now));
        [&self.current].into_iter().chain(replaced.map(|old| &old.secret)).find_map(|secret| {
            let (key, mut bytes) = (derive_key(secret, rules, hour, salt)?, sealed.to_vec());
            let length = key.open_in_place(fixed_nonce(), Aad::empty(), &mut bytes).ok()?.len();
            bytes.truncate(length);
            Some(bytes)
        })
    }
}

impl Replaced {
    /// Whether the secret was replaced at most `seconds` ago.
    fn is_within(&self, seconds: impl Into<i64>, now: i64) -> bool {
        now.saturating_sub(self.at) <= seconds.into()
    }
}

fn derive_key(
    secret: &TicketSecret,
    rules: &ClientRules,
    hour: &[u8; 4],
    salt: &[u8; SALT_BYTES],
) -> Option<LessSafeKey> {
    // The secret is a hash already, which is what HKDF's first step would make of it.
    let secret = Prk::new_less_safe(HKDF_SHA256, secret.reveal());
    let context = [LABEL, rules, hour, salt];
    Some(LessSafeKey::new(UnboundKey::from(secret.expand(&context, &AES_256_GCM).ok()?)))
}

fn fixed_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: ClientRules = [7; 32];
    const SESSION: &[u8] = b"session";
    /// The first second of an hour.
    const START: i64 = 500_000 * HOUR;

    fn secret(number: usize) -> TicketSecret {
        TicketSecret::parse(format!("{number:032}").as_bytes()).unwrap()
    }

    fn keys(number: usize) -> TicketKeys {
        TicketKeys::new(secret(number))
    }

    fn seal(keys: &TicketKeys, now: i64) -> Vec<u8> {
        keys.seal(&RULES, SESSION, now).unwrap()
    }

    fn opens(keys: &TicketKeys, ticket: &[u8], now: i64) -> bool {
        keys.open(&RULES, ticket, now).inspect(|session| assert_eq!(session, SESSION)).is_some()
    }

    #[test]
    fn a_ticket_needs_the_same_secret_and_the_same_rules() {
        let ticket = seal(&keys(1), START);
        assert!(opens(&keys(1), &ticket, START));
        assert!(!opens(&keys(2), &ticket, START));
        assert_eq!(keys(1).open(&[8; 32], &ticket, START), None);
        assert_ne!(seal(&keys(1), START)[22..], ticket[22..]);
    }

    /// Python's `hmac` and `cryptography` made this ticket, from the layout at the top of this file.
    #[test]
    fn the_layout_stays_the_same() {
        let ticket = "ACsAB6EgAAECAwQFBgcICQoLDA0OD57xYQt3idsJtwO183l4iv39WyXWpjbo";
        let ticket = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, ticket).unwrap();
        assert!(opens(&keys(1), &ticket, START));
    }

    #[test]
    fn a_ticket_lasts_12_to_13_hours_and_clocks_may_differ_by_an_hour() {
        for issued in [START, START + HOUR - 1] {
            let ticket = seal(&keys(1), issued);
            let opens_after = |hours| opens(&keys(1), &ticket, issued + hours * HOUR);
            assert_eq!([-2, -1, 0, 12, 13].map(opens_after), [false, true, true, true, false]);
        }
    }

    #[test]
    fn after_a_change_tickets_open_with_either_secret_for_ten_minutes() {
        let mut changed = keys(1);
        changed.change_to(secret(2), START);
        // A repeated look at the same file must not prolong the overlap.
        changed.change_to(secret(2), START + 1);
        for (now, opens_with_old) in [(START + OVERLAP, true), (START + OVERLAP + 1, false)] {
            let ticket = seal(&changed, now);
            assert!(opens(&keys(2), &ticket, now));
            assert_eq!(opens(&keys(1), &ticket, now), opens_with_old);
        }
    }

    #[test]
    fn a_replaced_secret_is_worthless_after_12_hours_and_is_then_forgotten() {
        let mut changed = keys(1);
        changed.change_to(secret(2), START);
        let end = START + i64::from(LIFETIME);
        assert!(opens(&changed, &seal(&keys(1), START), end));
        assert!(!opens(&changed, &seal(&keys(1), end + 1), end + 1));
        changed.change_to(secret(2), end + 1);
        assert!(changed.replaced.is_empty());
    }

    #[test]
    fn only_the_latest_replaced_secrets_are_kept() {
        let mut changed = keys(0);
        (1..=MAX_REPLACED + 1).for_each(|number| changed.change_to(secret(number), START));
        assert!(opens(&changed, &seal(&keys(1), START), START));
        assert!(!opens(&changed, &seal(&keys(0), START), START));
    }

    #[test]
    fn a_damaged_ticket_does_not_open_and_a_huge_session_gets_none() {
        let ticket = seal(&keys(1), START);
        for at in 0..ticket.len() {
            let mut damaged = ticket.clone();
            damaged[at] ^= 1;
            assert!(!opens(&keys(1), &damaged, START) && !opens(&keys(1), &ticket[..at], START));
        }
        assert_eq!(keys(1).seal(&RULES, &[0; 65_498], START), None);
    }
}
