//! `$(VAR)` references.

/// Bounds the variables, command and arguments together, since a few references to references can
/// expand to gigabytes. Linux starts no program with more than 6 MiB of them.
pub const MAX_BYTES: usize = 8 << 20;

/// The pieces that `text` expands to. `$$` is one `$`; a reference that `lookup` does not know
/// stays as written; what a reference expands to is not expanded again.
///
/// Pieces let a caller measure the result before it is built.
pub fn pieces<'a>(
    text: &'a str,
    mut lookup: impl FnMut(&'a str) -> Option<&'a str>,
) -> impl Iterator<Item = &'a str> {
    // Known up front, or a text of nothing but `$(` would take quadratic time.
    let unclosed_len = text.len() - text.rfind(')').map_or(0, |index| index + 1);
    let mut rest = text;
    std::iter::from_fn(move || {
        let (piece, used) = match rest.as_bytes() {
            [] => return None,
            [b'$', b'$', ..] => ("$", 2),
            [b'$', b'(', ..] if rest.len() > unclosed_len => {
                let end = rest.find(')')?;
                (lookup(&rest[2..end]).unwrap_or(&rest[..=end]), end + 1)
            }
            [b'$', ..] => ("$", 1),
            _ => {
                let end = rest.find('$').unwrap_or(rest.len());
                (&rest[..end], end)
            }
        };
        rest = &rest[used..];
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_references_and_escapes() {
        let cases = [
            ("", ""),
            ("$(A)-$(A)", "1-1"),
            ("$(NESTED)", "$(A)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$1"),
            ("$$$$(A)", "$$(A)"),
            ("$(UNKNOWN) $(A)", "$(UNKNOWN) 1"),
            ("$(X$$)", "$(X$$)"),
            ("$(A$(A))", "$(A$(A))"),
            ("$(A) $(A $$", "1 $(A $"),
            ("$A ${A} $() $", "$A ${A} $() $"),
            ("é$é$(A)é", "é$é1é"),
        ];
        let lookup = |name| match name {
            "A" => Some("1"),
            "NESTED" => Some("$(A)"),
            _ => None,
        };
        for (text, expected) in cases {
            assert_eq!(pieces(text, lookup).collect::<String>(), expected, "{text}");
        }
    }
}
