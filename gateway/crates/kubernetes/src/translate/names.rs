//! The names of routes and pools, as metrics, logs and the status page show them.

use siphasher::sip::SipHasher13;

use crate::objects::Key;

/// The longest name that the configuration takes.
const MAX_NAME: usize = 128;

/// `NAME.NAMESPACE`, and then each of `details` after a colon. A namespace has no dot, so no two
/// objects get one name. A name that is too long ends in a hash of the whole.
pub fn name_of<'a>(object: &Key, details: impl IntoIterator<Item = &'a str>) -> String {
    let mut name = format!("{}.{}", object.name, object.namespace);
    details.into_iter().for_each(|detail| name.extend([":", detail]));
    if name.len() > MAX_NAME {
        let hash = format!(":{:016x}", SipHasher13::new().hash(name.as_bytes()));
        name.truncate(name.floor_char_boundary(MAX_NAME - hash.len()));
        name.push_str(&hash);
    }
    name
}
