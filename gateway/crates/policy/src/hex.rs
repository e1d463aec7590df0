//! IDs in lower-case hexadecimal. Every request writes some, so eight digits are handled as one word.

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

fn word_of(number: u32) -> [u8; 8] {
    let halves = u64::from(number);
    let quarters = (halves | halves << 16) & 0x0000_ffff_0000_ffff;
    let bytes = (quarters | quarters << 8) & 0x00ff_00ff_00ff_00ff;
    let values = (bytes | bytes << 4) & (15 * EACH_BYTE);
    let is_letter = (values + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    (values + u64::from(b'0') * EACH_BYTE + is_letter * u64::from(b'a' - b'9' - 1)).to_be_bytes()
}

fn number_of(word: [u8; 8]) -> Option<u32> {
    let digits = u64::from_be_bytes(word);
    let is_letter = digits >> 6 & EACH_BYTE;
    let values = ((digits & (15 * EACH_BYTE)) + 9 * is_letter) & (15 * EACH_BYTE);
    let bytes = (values | values >> 4) & 0x00ff_00ff_00ff_00ff;
    let quarters = (bytes | bytes >> 8) & 0x0000_ffff_0000_ffff;
    let number = (quarters | quarters >> 16) as u32;
    (word_of(number) == word).then_some(number)
}

/// The last `N` digits of `number`. `N` is a multiple of 8.
#[inline]
pub fn encode<const N: usize>(number: u128) -> [u8; N] {
    let mut digits = [0; N];
    for (index, word) in digits.as_chunks_mut().0.iter_mut().rev().enumerate() {
        *word = word_of((number >> (32 * index)) as u32);
    }
    digits
}

/// `digits` are 8, 16, 24 or 32.
#[inline]
pub fn decode(digits: &[u8]) -> Option<u128> {
    let mut words = digits.as_chunks().0.iter();
    words.try_fold(0, |sum, &word| Some(sum << 32 | u128::from(number_of(word)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library_on_every_byte_in_every_place() {
        for (place, byte) in (0..32).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut digits = *b"0123456789abcdeffedcba9876543210";
            digits[place] = byte;
            let text = str::from_utf8(&digits).ok().filter(|_| !matches!(byte, b'+' | b'A'..=b'F'));
            let expected = text.and_then(|text| u128::from_str_radix(text, 16).ok());
            assert_eq!(decode(&digits), expected);
            assert!(expected.is_none_or(|number| encode(number) == digits));
        }
    }
}
