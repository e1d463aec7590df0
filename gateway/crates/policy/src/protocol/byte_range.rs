//! The `Range` of a request for a file or a stored response (RFC 9110, section 14).

use std::ops::Range;

use crate::protocol::message::decimal;

/// The bytes of a file that a request gets.
#[derive(Debug, PartialEq)]
pub enum ByteRange {
    Whole,
    Part(Range<u64>),
    Unsatisfiable,
}

impl ByteRange {
    /// Reads `Range` for a file of `size` bytes. The whole file answers several ranges, a malformed one, one in
    /// another unit, a suffix longer than the file, and any range of an empty file.
    pub fn of(value: &[u8], size: u64) -> Self {
        let range = value.strip_prefix(b"bytes=").filter(|_| size > 0).and_then(|range| {
            let dash = range.iter().position(|&byte| byte == b'-')?;
            let (first, last) = (range[..dash].trim_ascii(), range[dash + 1..].trim_ascii());
            Some(match (first, last) {
                ([], suffix) => size.checked_sub(position(suffix)?)?..size,
                (first, []) => position(first)?..size,
                (first, last) => position(first)?..position(last)?.saturating_add(1).min(size),
            })
        });
        match range {
            None => Self::Whole,
            Some(range) if range.is_empty() => Self::Unsatisfiable,
            Some(range) => Self::Part(range),
        }
    }
}

/// A number that is too large for its type lies past the end of any file.
fn position(digits: &[u8]) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| decimal(digits).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::ByteRange::{self, Part, Unsatisfiable, Whole};

    #[test]
    fn one_range_is_cut_to_the_file() {
        for (value, expected) in [
            ("bytes=0-0", Part(0..1)),
            ("bytes=2-", Part(2..10)),
            ("bytes=2-99999999999999999999999", Part(2..10)),
            ("bytes=-10", Part(0..10)),
            ("bytes=-11", Whole),
            ("bytes=0-1,4-5", Whole),
            ("bytes=-", Whole),
            ("bytes=+1-2", Whole),
            ("lines=1-2", Whole),
            ("bytes=10-", Unsatisfiable),
            ("bytes=5-2", Unsatisfiable),
            ("bytes=-0", Unsatisfiable),
        ] {
            assert_eq!(ByteRange::of(value.as_bytes(), 10), expected, "{value}");
        }
        assert_eq!(ByteRange::of(b"bytes=0-", 0), Whole);
    }
}
