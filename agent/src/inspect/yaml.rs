//! YAML in kubectl's layout. Unlike a library's, it escapes all that could steer a terminal.

use podwright_core::text::is_printable;
use serde_json::Value;

pub(super) fn render(value: &Value) -> String {
    lines(value).into_iter().map(|line| line + "\n").collect()
}

pub(super) fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) if !map.is_empty() => map.iter().flat_map(entry).collect(),
        Value::Array(items) if !items.is_empty() => items.iter().flat_map(item).collect(),
        Value::String(text) => vec![string(text)],
        other => vec![other.to_string()],
    }
}

fn entry((key, value): (&String, &Value)) -> Vec<String> {
    let (key, lines) = (string(key), lines(value));
    let indent = match value {
        Value::Object(map) if !map.is_empty() => "  ",
        Value::Array(items) if !items.is_empty() => "",
        _ => return vec![format!("{key}: {}", lines.concat())],
    };
    let lines = lines.iter().map(|line| format!("{indent}{line}"));
    [format!("{key}:")].into_iter().chain(lines).collect()
}

fn item(value: &Value) -> Vec<String> {
    let marks = ["- "].into_iter().chain(std::iter::repeat("  "));
    marks.zip(lines(value)).map(|(mark, line)| format!("{mark}{line}")).collect()
}

/// Bare only if no version of YAML could take it for anything else.
fn string(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@=".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    let escape = |c| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        _ if is_printable(c) => c.to_string(),
        ..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    if is_bare {
        text.into()
    } else {
        format!("\"{}\"", String::from_iter(text.chars().map(escape)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_reads_back_as_it_was_and_steers_no_terminal() {
        let texts =
            ["", "No", "1e3", "a:", "a: b", "a #b", "~", "\"\\\n\t", "\u{1b}\u{202e}\u{e0041}"];
        let value =
            json!({"a": [{"b": [], "c": {"on": texts}}, [1, [null]]], "d/e": {}, "f": "g:1"});
        let yaml = render(&value);
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value, "{yaml}");
        assert!(yaml.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{yaml}");
        assert!(yaml.starts_with("a:\n- b: []\n  c:\n    \"on\":\n") && yaml.ends_with("f: g:1\n"));
    }
}
