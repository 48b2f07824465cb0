//! Text from outside: however an editor saved it, and whatever it hides.

mod invisible;
mod printable;

pub use crate::text::{
    invisible::Invisible,
    printable::{is_printable, printable, printable_json},
};

/// Bytes that are neither UTF-8 nor UTF-16.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("it is neither UTF-8 nor UTF-16; save it as UTF-8")]
pub struct NotUnicode(String);

impl NotUnicode {
    /// The text, with U+FFFD for what could not be decoded. That is often only in a comment.
    pub fn into_lossy(self) -> String {
        self.0
    }
}

/// Leaves out the text, which may hold a secret.
impl std::fmt::Debug for NotUnicode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NotUnicode").finish_non_exhaustive()
    }
}

/// Decodes UTF-8, or UTF-16 as Windows tools write it, and drops leading byte-order marks.
///
/// # Errors
/// If the bytes are in some other encoding.
pub fn decode(bytes: &[u8]) -> Result<String, NotUnicode> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let mut units: Vec<_> = pairs.iter().copied().map(unit).collect();
        // Half a unit is as invalid as half a surrogate pair.
        units.extend(rest.iter().map(|_| 0xD800));
        String::from_utf16(&units).map_err(|_| String::from_utf16_lossy(&units))
    };
    let decoded = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).map_err(|_| String::from_utf8_lossy(bytes).into()),
    };
    let unmarked = |text: String| text.trim_start_matches('\u{FEFF}').to_owned();
    decoded.map(unmarked).map_err(|lossy| NotUnicode(unmarked(lossy)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        for bytes in [&b"a"[..], b"\xef\xbb\xbfa", b"\xff\xfea\0", b"\xfe\xff\0a", b"a\0", b"\0a"] {
            assert_eq!(decode(bytes).unwrap(), "a");
        }
    }

    #[test]
    fn what_cannot_be_decoded_is_marked() {
        for bytes in [&b"a\xe9"[..], b"\xff\xfea\0b"] {
            assert_eq!(decode(bytes).unwrap_err().into_lossy(), "a\u{FFFD}");
        }
    }
}
