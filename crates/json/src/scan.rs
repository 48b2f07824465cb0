//! Finds where strings, objects and arrays end, many bytes at a time.

use wide::u8x16;

/// The length of the string that `json` starts with, and whether it has escapes.
pub(crate) fn string(json: &[u8]) -> Option<(usize, bool)> {
    let (mut at, mut has_escapes) = (1, false);
    loop {
        let bytes = u8x16::from(padded::<16>(json.get(at..)?));
        let controls = equal(bytes & u8x16::splat(!0x1f), 0);
        let stops = equal(bytes, b'"') | equal(bytes, b'\\') | controls;
        if stops == 0 {
            at += 16;
            continue;
        }
        at += stops.trailing_zeros() as usize;
        match json.get(at)? {
            b'"' => return Some((at + 1, has_escapes)),
            b'\\' => (at, has_escapes) = (at + 2, true),
            _ => return None,
        }
    }
}

/// The length of the object or array that `json` starts with.
///
/// Each mask has a bit for each of 64 bytes, as in Langdale and Lemire's simdjson.
pub(crate) fn nested(json: &[u8]) -> Option<usize> {
    let (mut depth, mut starts_escaped, mut starts_quoted) = (0_usize, false, false);
    for (number, block) in json.chunks(64).enumerate() {
        let (mut quotes, mut backslashes, mut opening, mut closing) = (0, 0, 0, 0);
        for (part, bytes) in padded::<64>(block).as_chunks::<16>().0.iter().enumerate() {
            let (bytes, shift) = (u8x16::from(*bytes), part * 16);
            // This bit is all that tells a bracket from a brace.
            let braces = bytes | u8x16::splat(0x20);
            quotes |= equal(bytes, b'"') << shift;
            backslashes |= equal(bytes, b'\\') << shift;
            opening |= equal(braces, b'{') << shift;
            closing |= equal(braces, b'}') << shift;
        }

        let mut escaped = u64::from(std::mem::take(&mut starts_escaped));
        backslashes &= !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            (escaped, starts_escaped) = (escaped | first << 1, first == 1 << 63);
            backslashes &= !(first | first << 1);
        }

        // A byte is in a string if the quotes up to it are odd in number.
        let mut quoted = (quotes & !escaped) ^ u64::from(starts_quoted);
        for shift in [1, 2, 4, 8, 16, 32] {
            quoted ^= quoted << shift;
        }
        starts_quoted = quoted >> 63 == 1;

        let mut brackets = (opening | closing) & !quoted;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            depth = (depth + 2 * (opening >> at & 1) as usize).checked_sub(1)?;
            if depth == 0 {
                return Some(number * 64 + at as usize + 1);
            }
            brackets &= brackets - 1;
        }
    }
    None
}

fn equal(bytes: u8x16, byte: u8) -> u64 {
    bytes.simd_eq(u8x16::splat(byte)).to_bitmask().into()
}

/// The first `N` bytes, with zeros for any that are missing.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut block = [0; N];
        block[..bytes.len()].copy_from_slice(bytes);
        block
    })
}
