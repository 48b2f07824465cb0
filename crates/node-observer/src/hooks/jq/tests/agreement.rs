//! Against the real jq: `$JQ`, or the one on `PATH`. It may be 1.6 or 1.7.

use std::{
    io::{Seek, Write},
    process::Command,
};

use serde_json::{Value, json};

use super::*;

/// One of each type, and the texts and shapes that builtins look for.
const VALUES: &str = r#"[null, true, 0, 2, -3, 1.5, "", "a", "a,b a", "12", [], [2, 0, 2], ["a", null],
    [[1], [2, 3]], {}, {"a": 1, "b": {"a": null}}, [{"key": "a", "value": 2}]]"#;
const ARGUMENTS: [&str; 3] =
    [r#"(null, 0, 1, "a", ",", [], ["a"], [2], {"a": 1})"#, r#"(null, 2, "a", ["a"])"#, "(1, 2)"];

/// Builtins that the docs list as missing, besides [`WITHHELD`].
const MISSING: &str = "builtins get_jq_origin get_prog_origin get_search_list input inputs \
    input_filename input_line_number lgamma_r modulemeta recurse_down scalars_or_empty";
/// On arbitrary constants they never end, crash jq or give accidents. `filters.jq` has them.
const UNFIT: &str = "bsearch combinations del fromstream limit now path pick range recurse repeat \
    strflocaltime strftime strptime truncate_stream until while";
/// jq 1.7 changed what they give for some of [`VALUES`].
const CHANGED: &str = "error implode nth pow10 sub transpose";

fn jq(code: &str, inputs: &[Value]) -> Result<Vec<Value>, String> {
    let mut file = tempfile::tempfile().unwrap();
    inputs.iter().for_each(|input| writeln!(file, "{input}").unwrap());
    file.rewind().unwrap();
    let program = std::env::var_os("JQ").unwrap_or("jq".into());
    let output = Command::new(program).args(["-c", code]).stdin(file).output().expect("jq");
    let values = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let values = output.status.success().then(|| values.map(Result::unwrap).collect());
    values.ok_or(String::from_utf8_lossy(&output.stderr).into())
}

fn is_old() -> bool {
    jq("pick(.a)", &[Value::Null]).is_err()
}

/// Math libraries differ in the last digits.
fn same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs, ours.as_f64().zip(theirs.as_f64())) {
        (_, _, Some((a, b))) => (a - b).abs() <= a.abs() * 1e-12,
        (Value::Array(a), Value::Array(b), _) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        _ => ours == theirs,
    }
}

/// All outputs as an array, or `"error"`: the words of errors are jaq's own.
fn outcome(code: &str) -> String {
    format!("(try [{code}] catch \"error\")")
}

fn ours(filter: &Filter, input: &Value) -> Value {
    let object = Object::Json(serde_json::value::to_raw_value(input).unwrap().into());
    match budget::catch(|| filter.evaluate(&object)) {
        Ok(result) => serde_json::from_str(result.get()).unwrap(),
        Err(error) => error.to_string().into(),
    }
}

/// Each filter has one output. They run in batches, since both take long to start.
fn differences(filters: &[(String, String)], inputs: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    for batch in filters.chunks(16) {
        let code: Vec<_> = batch.iter().map(|(_, code)| code.as_str()).collect();
        let code = format!("[{}]", code.join(","));
        let (filter, expected) = match (Filter::compile(&code), jq(&code, inputs)) {
            (Ok(filter), Ok(expected)) => (filter, expected),
            _ if batch.len() > 1 => {
                found.extend(batch.chunks(1).flat_map(|one| differences(one, inputs)));
                continue;
            }
            (filter, expected) => {
                found.push(format!("{}: {:?}, jq: {:?}", batch[0].0, filter.err(), expected.err()));
                continue;
            }
        };
        assert_eq!(expected.len(), inputs.len());
        for (input, expected) in inputs.iter().zip(expected) {
            let results = ours(&filter, input);
            for (at, (name, _)) in batch.iter().enumerate() {
                let (ours, theirs) = (results.get(at).unwrap_or(&results), &expected[at]);
                if !same(ours, theirs) {
                    let input = input.to_string();
                    found.push(format!("{name}\ton {input:.40}\t{ours}\tjq: {theirs}"));
                }
            }
        }
    }
    found
}

fn lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

#[test]
#[ignore = "needs jq: run scripts/test"]
fn filters_on_pods_give_what_jq_gives() {
    let mut inputs: Vec<Value> = serde_json::from_str(include_str!("pods.json")).unwrap();
    inputs.extend([json!({}), Value::Null]);
    let filters = lines(include_str!("filters.jq")).map(|code| (code.into(), outcome(code)));
    let found = differences(&filters.collect::<Vec<_>>(), &inputs);
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
#[ignore = "needs jq: run scripts/test"]
fn every_builtin_gives_what_jq_gives() {
    let left_out = [MISSING, UNFIT, if is_old() { CHANGED } else { "" }].join(" ");
    let left_out: Vec<_> = left_out.split(' ').chain(WITHHELD).collect();
    let builtins = jq("builtins[]", &[Value::Null]).unwrap();
    let formats = "@text @json @html @uri @csv @tsv @sh @base64".split(' ').map(|it| (it, "0"));
    let builtins = builtins.iter().map(|it| it.as_str().unwrap().split_once('/').unwrap());
    let calls = builtins.chain(formats).filter(|(name, _)| !left_out.contains(name));
    let calls = calls.map(|(name, arity)| {
        let names = &["$a", "$b", "$c", "$d"][..arity.parse().unwrap()];
        let values = ARGUMENTS[names.len().clamp(1, 3) - 1];
        let bindings: String = names.iter().map(|name| format!("{values} as {name} | ")).collect();
        let call = format!("{name}({})", names.join(";")).replace("()", "");
        (format!("{name}/{arity}"), format!("[{bindings}{}]", outcome(&call)))
    });
    let calls: Vec<_> = calls.collect();
    assert!(calls.len() > 150, "{}", calls.len());
    let found = differences(&calls, &serde_json::from_str::<Vec<Value>>(VALUES).unwrap());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
#[ignore = "needs jq: run scripts/test"]
fn where_jq_has_changed_we_follow_its_version_1_7() {
    let is_old = is_old();
    for line in lines(include_str!("changed.jq")) {
        let (code, expected) = line.split_once(" #=> ").unwrap();
        let (code, expected) = (outcome(code), serde_json::from_str::<Value>(expected).unwrap());
        assert_eq!(ours(&Filter::compile(&code).unwrap(), &Value::Null), expected, "{line}");
        if !is_old {
            assert_eq!(jq(&code, &[Value::Null]), Ok(vec![expected]), "{line}");
        }
    }
}
