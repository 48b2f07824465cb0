//! The characters that come along when YAML is copied from a web page, and that no editor shows.

use std::fmt;

use crate::text::is_printable;

/// A character that looks like a space, or like nothing, and is neither to a parser.
#[derive(Debug, PartialEq, Eq)]
pub struct Invisible {
    /// Counted from 1.
    pub line: u64,
    column: usize,
    character: char,
}

impl Invisible {
    /// One that is to blame for what `complaint` says of the text: with plain spaces, it would say
    /// something else. So one in a comment, or in a value that may hold it, is passed over.
    pub fn to_blame<T: PartialEq>(text: &str, complaint: impl Fn(&str) -> T) -> Option<Self> {
        let suspects: Vec<_> = text.char_indices().filter(|(_, c)| is_invisible(*c)).collect();
        let as_it_is = (!suspects.is_empty()).then(|| complaint(text))?;
        let changes_nothing = |(offset, character): &(usize, char)| {
            let (head, tail) = text.split_at(offset + character.len_utf8());
            complaint(&(head.chars().filter_map(plain).collect::<String>() + tail)) == as_it_is
        };
        if suspects.last().is_some_and(changes_nothing) {
            return None;
        }
        let (offset, character) = *suspects.get(suspects.partition_point(changes_nothing))?;
        let (before, line) = text[..offset].split('\n').zip(1..).last()?;
        Some(Self { line, column: before.chars().count() + 1, character })
    }
}

/// Says all but the line.
impl fmt::Display for Invisible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, cure) = match self.character {
            '\u{A0}' | '\u{202F}' => ("a no-break space", "type a plain space"),
            c if c.is_whitespace() => ("an unusual space", "type a plain space"),
            _ => ("an invisible character", "delete it"),
        };
        write!(f, "column {} has {name} (U+{:04X}); {cure}", self.column, u32::from(self.character))
    }
}

fn is_invisible(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || !is_printable(c))
}

fn plain(c: char) -> Option<char> {
    if is_invisible(c) { c.is_whitespace().then_some(' ') } else { Some(c) }
}
