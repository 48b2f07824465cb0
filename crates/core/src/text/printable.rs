//! Outside text, made safe to show.

use std::fmt::Write;

/// False for what could steer a terminal, or reorder or hide text: control and format characters,
/// line separators, and code points that are private or not assigned.
pub fn is_printable(c: char) -> bool {
    if c.is_ascii() || c.is_whitespace() {
        return !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}');
    }
    // The standard library has the table. It escapes a combining mark only at the start of a text.
    String::from_iter(['a', c]).escape_debug().count() == 2
}

/// One line, with spaces for control characters, and escapes for the others that are not printable.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if is_printable(c) => line.push(c),
            _ if c.is_control() => line.push(' '),
            _ => line.extend(c.escape_unicode()),
        }
    }
    line
}

/// The same JSON value, with escapes for the characters in its strings that are not printable.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        // JSON has those below a space only between its values.
        if c < ' ' || is_printable(c) {
            escaped.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _never_fails = write!(escaped, "\\u{unit:04x}");
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOSTILE: &str = "\u{1b}\u{7f}\u{85}\u{9b}\u{ad}\u{61c}\u{200b}\u{200f}\u{2028}\u{202e}\
                           \u{2066}\u{feff}\u{e0041}";

    #[test]
    fn every_script_is_kept_and_nothing_that_steers() {
        let ordinary = "\"it's\" \\ e\u{301} ไม้ हिन्दी עברית 日本\u{3000}語\u{a0}⚠\u{fe0f} \u{fffd}";
        assert_eq!(printable(ordinary), ordinary);
        assert_eq!(HOSTILE.chars().find(|c| is_printable(*c)), None);
        assert_eq!(printable("a\u{202e}b\u{9b}c\n"), r"a\u{202e}b c ");
    }

    #[test]
    fn json_keeps_its_value() {
        let value = json!({HOSTILE: [format!("\\{HOSTILE}")]});
        let text = printable_json(&format!("{value:#}"));
        assert!(text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
