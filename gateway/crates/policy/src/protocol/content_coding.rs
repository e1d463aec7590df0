//! Content codings, and which of them a client prefers (RFC 9110, section 12.5.3).

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::protocol::message::Fields;

/// A weight of 1, in thousandths.
const FULL_WEIGHT: u16 = 1_000;

/// A way to compress a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Zstd,
    Brotli,
    Gzip,
}

/// Codings, with the one that a client prefers first.
pub type Codings = SmallVec<[Coding; Coding::ALL.len()]>;

impl Coding {
    /// Every coding, in the order of preference among those of equal weight.
    pub const ALL: [Self; 3] = [Self::Zstd, Self::Brotli, Self::Gzip];

    /// The coding's name in `Content-Encoding`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Brotli => "br",
            Self::Gzip => "gzip",
        }
    }

    /// What a precompressed file has behind its original's name.
    pub fn file_ending(self) -> &'static str {
        match self {
            Self::Zstd => ".zst",
            Self::Brotli => ".br",
            Self::Gzip => ".gz",
        }
    }

    /// The codings that a request accepts, and likes at least as well as `identity`. A request without
    /// `Accept-Encoding` gets none.
    pub(crate) fn accepted_by(request: &(impl Fields + ?Sized)) -> Codings {
        let mut weights = [None; Self::ALL.len()];
        let mut identity = None;
        let mut others = None;
        for item in request.items("accept-encoding") {
            let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
            let name = parts.next().unwrap_or_default();
            let is = |own: &str| name.eq_ignore_ascii_case(own.as_bytes());
            let slot = match Self::ALL.into_iter().find(|coding| is(coding.name())) {
                Some(coding) => &mut weights[coding as usize],
                None if is("x-gzip") => &mut weights[Self::Gzip as usize],
                None if is("identity") => &mut identity,
                None if is("*") => &mut others,
                None => continue,
            };
            slot.get_or_insert(parts.next().map_or(FULL_WEIGHT, |text| weight(text).unwrap_or(0)));
        }
        let weight_of = |coding: &Self| weights[*coding as usize].or(others).unwrap_or(0);
        let least = identity.or(others).unwrap_or(0).max(1);
        let mut accepted: Codings =
            Self::ALL.into_iter().filter(|coding| weight_of(coding) >= least).collect();
        accepted.sort_by_key(|coding| Reverse(weight_of(coding)));
        accepted
    }
}

/// Reads a parameter such as `q=0.5`, in thousandths.
fn weight(parameter: &[u8]) -> Option<u16> {
    let (name, value) = std::str::from_utf8(parameter).ok()?.split_once('=')?;
    let value: f32 = value.trim().parse().ok()?;
    let thousandths = (value.clamp(0.0, 1.0) * f32::from(FULL_WEIGHT)).round() as u16;
    name.trim().eq_ignore_ascii_case("q").then_some(thousandths)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::message::testing::fields;

    #[test]
    fn codings_are_ordered_by_weight_and_then_by_the_fixed_order() {
        for (accepted, expected) in [
            ("", ""),
            ("gzip, deflate, br, zstd", "zstd br gzip"),
            ("gzip|accept-encoding: br", "br gzip"),
            ("GZip;Q=0.9, BR ; q=0.8, zstd;q=0.001", "gzip br zstd"),
            ("zstd;q=0, br;q=0.000, x-gzip", "gzip"),
            ("*", "zstd br gzip"),
            ("*, zstd;q=0", "br gzip"),
            ("*;q=0, br", "br"),
            ("*;q=0.5, gzip, br;q=0.4", "gzip zstd"),
            ("identity", ""),
            ("identity, gzip;q=0.5", ""),
            ("identity;q=0.5, gzip;q=0.5, br;q=0.4", "gzip"),
            ("identity;q=0, deflate", ""),
            ("gzip;q=, br;q=NaN, zstd;level=1", ""),
        ] {
            let line = format!("Accept-Encoding: {accepted}");
            let codings = Coding::accepted_by(&fields(&line)[..]);
            let names: Vec<_> = codings.into_iter().map(Coding::name).collect();
            assert_eq!(names.join(" "), expected, "{accepted}");
        }
    }
}
