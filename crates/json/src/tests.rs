//! `serde_json` is the specification.

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::*;

/// Text of the characters that matter, long enough to cross a block at every alignment.
fn text(rng: &mut Rng) -> String {
    let alphabet = ['\\', '\\', '"', '{', '}', '[', ']', ',', ':', '\n', 'é', '😀', 'a', 'b', ' '];
    let length = [3, 20, 90][rng.usize(..3)];
    (0..rng.usize(..length)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(if depth == 0 { 6 } else { 0 }..if depth > 3 { 6 } else { 10 }) {
        0 => json!([json!(null), json!(true), json!(false)][rng.usize(..3)]),
        1 => json!(rng.i64(..) >> rng.u32(..64)),
        2 => json!(f64::from(rng.i16(..)) * [0.5, 1e30][rng.usize(..2)]),
        3..6 => json!(text(rng)),
        6 | 7 => (0..rng.u8(..4)).map(|_| value(rng, depth + 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth + 1))).collect(),
    }
}

fn document(rng: &mut Rng) -> String {
    let value = value(rng, 0);
    if rng.bool() { value.to_string() } else { format!("{value:#}") }
}

#[test]
fn any_json_is_read_and_skipped_as_serde_json_would() {
    for seed in 0..3000 {
        let json = document(&mut Rng::with_seed(seed));
        assert_eq!(from_str::<Value>(&json).unwrap(), json.parse::<Value>().unwrap(), "{seed}");
        let twice = format!("[{json} ,\t{json}]");
        assert_eq!(from_str::<Vec<Raw>>(&twice).unwrap(), [Raw(&json); 2], "{seed}");
    }
}

#[test]
fn damaged_json_is_refused_as_serde_json_would() {
    for seed in 0..6000 {
        let mut rng = Rng::with_seed(seed);
        let mut json = document(&mut rng);
        let at = json.floor_char_boundary(rng.usize(..json.len()));
        match rng.u8(..4) {
            0 => {
                json.truncate(at);
                assert!(from_str::<Raw>(&json).is_err(), "{seed}: a part passed for the whole");
            }
            1 => drop(json.remove(at)),
            _ => json.insert(
                at,
                rng.choice("\\\"{}[],:\n\0-0e.né".chars().collect::<Vec<_>>()).unwrap(),
            ),
        }
        assert_eq!(from_str::<Value>(&json).ok(), json.parse().ok(), "{seed}: {json}");
        let is_json = serde_json::from_str::<IgnoredAny>(&json).is_ok();
        let checked = from_str_noting_ignored::<IgnoredAny>(&json, &mut drop);
        assert_eq!(checked.is_ok(), is_json, "{seed}: {json}");
    }
}

#[test]
fn nesting_is_limited_unless_it_is_skipped() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(from_str::<Value>(&nested(128)).is_ok());
    assert!(from_str::<Value>(&nested(129)).is_err());
    assert!(from_str_noting_ignored::<IgnoredAny>(&nested(100_000), &mut drop).is_ok());
}

#[test]
fn ignored_values_are_named_and_errors_are_located_but_not_quoted() {
    use k8s_openapi::api::core::v1::Pod;

    let json = r#"{"a":1,"spec":{"containers":[{},{"name":"x","n\u0065w":{"b":2}}],"c":null}}"#;
    let mut paths = Vec::new();
    let pod: Pod = from_str_noting_ignored(json, &mut |path| paths.push(path)).unwrap();
    assert_eq!(pod, serde_json::from_str(json).unwrap());
    assert_eq!(paths, ["a", "spec.containers[1].new", "spec.c"]);

    let error = from_str::<Pod>("{\"spec\": {\n \"priority\": \"hunter2\"}}").unwrap_err();
    assert_eq!(error.to_string(), "invalid type: string, expected i32 at line 2 column 14");
    assert_eq!((error.line(), error.column()), (2, 14));
}
