mod agreement;

use super::*;

const POD: &str = r#"{
    "metadata": {"name": "web-1", "labels": {"tier": "web", "app": "shop"}},
    "spec": {"containers": [
        {"name": "a", "image": "r.example/a:1", "env": [{"name": "KEY", "value": "hunter2"}]},
        {"name": "b", "image": "b"}]},
    "status": {"phase": "Running"}}"#;

async fn run(code: &str) -> Result<String, FilterError> {
    let object = Object::Json(RawValue::from_string(POD.into()).unwrap().into());
    Ok(Filter::compile(code)?.apply(&object).await?.get().to_owned())
}

#[tokio::test]
async fn no_output_is_null_and_several_are_an_array() {
    assert_eq!(run("empty").await.unwrap(), "null");
    assert_eq!(run(".status.phase").await.unwrap(), r#""Running""#);
    assert_eq!(run(".spec.containers[].name").await.unwrap(), r#"["a","b"]"#);
}

/// The results are those of `jq -cS`.
#[tokio::test]
async fn everyday_filters_give_what_jq_gives() {
    for (code, expected) in [
        (".metadata.labels", r#"{"app":"shop","tier":"web"}"#),
        (".metadata.annotations[\"a/b\"] // \"none\"", r#""none""#),
        (".spec.containers[0].env | from_entries", r#"{"KEY":"hunter2"}"#),
        (".metadata | del(.annotations.x, .labels)", r#"{"name":"web-1"}"#),
        ("{} | setpath([\"a\", 1]; 2) | ., [leaf_paths]", r#"[{"a":[null,2]},[["a",1]]]"#),
        (r#"["a\"\t", 1, null] | @csv, @tsv"#, r#"["\"a\"\"\t\",1,","a\"\\t\t1\t"]"#),
        ("[1,2,3,4] | del(.[0], .[2])", "[2,4]"),
        (".metadata.labels | with_entries(select(.key != \"app\"))", r#"{"tier":"web"}"#),
        ("[.metadata.namespace, .metadata.name] | join(\"/\")", r#""/web-1""#),
        ("[.metadata | (.name, .uid) | ltrimstr(\"web-\")]", r#"["1",null]"#),
        (".status.phase | IN(\"Pending\", \"Running\")", "true"),
        (
            ".spec.containers | INDEX(.name) | map_values(.image)",
            r#"{"a":"r.example/a:1","b":"b"}"#,
        ),
        ("[.status.conditions[]? | select(.type == \"Ready\")]", "[]"),
        ("[.spec.containers[].image | test(\":\\\\d+$\")]", "[true,false]"),
        ("[range(3)], (\"aGk=\" | @base64d)", r#"[[0,1,2],"hi"]"#),
    ] {
        assert_eq!(run(code).await.map_err(|it| it.to_string()).as_deref(), Ok(expected), "{code}");
    }
}

#[test]
fn a_filter_reaches_nothing_but_its_object() {
    for name in ["env", "$ENV", "halt", "halt_error", "input", "inputs", "debug", "stderr"] {
        let error = Filter::compile(name).err().unwrap().to_string();
        assert!(error.starts_with("there is no ") && error.ends_with(name), "{error}");
    }
    for code in [r#"include "a"; ."#, r#"import "a" as $a; $a"#] {
        assert_eq!(
            Filter::compile(code).err().unwrap().to_string(),
            "import and include are not supported"
        );
    }
}

#[test]
fn a_syntax_error_says_where() {
    assert!(Filter::compile(".a | | .b").err().unwrap().to_string().ends_with("at `|`"));
    assert!(Filter::compile("{a: (").err().unwrap().to_string().ends_with("at its end"));
    assert!(Filter::compile(&".|".repeat(9000)).err().unwrap().to_string().contains("longer than"));
}

#[tokio::test]
async fn a_runaway_filter_ends() {
    for (code, why) in [
        ("def f: f; f", "steps"),
        ("try (repeat(1) | empty) catch 0", "steps"),
        ("[range(infinite)]", "steps"),
        ("null | until(false; [[[[[[[[.]]]]]]]])", "steps"),
        ("def f: 1 + f; f", "recurses"),
        ("reduce range(60) as $n (.; [., .])", "larger than"),
        ("reduce range(200) as $n (.; [.])", "over 127 levels"),
    ] {
        let error = run(code).await.unwrap_err().to_string();
        assert!(error.contains(why), "{code}: {error}");
    }
}

#[tokio::test]
async fn text_in_an_object_cannot_overflow_the_stack() {
    let read = async |code: &str, text: String| {
        let object = Object::Json(serde_json::value::to_raw_value(&text).unwrap().into());
        Filter::compile(code)?.apply(&object).await.map(|result| result.get().to_owned())
    };
    // As much as a ConfigMap holds.
    let flood = || "[".repeat(1 << 20);
    for (code, why) in
        [("fromjson", "invalid or too deeply nested JSON"), ("tonumber", "cannot parse as number")]
    {
        assert_eq!(read(code, flood()).await.unwrap_err().to_string(), why);
    }
    assert_eq!(read("try fromjson catch 0", flood()).await.unwrap(), "0");
    let wide = format!("[{}0]", "{},".repeat(500));
    assert_eq!(read("fromjson | length", wide).await.unwrap(), "501");
    assert_eq!(read("tonumber", "007".into()).await.unwrap(), "7");
}

#[tokio::test]
async fn an_error_quotes_nothing_of_the_object() {
    let secret = ".spec.containers[0].env[0]";
    let error = run(&format!("{secret} + {secret}.value")).await.unwrap_err().to_string();
    assert_eq!(error, "cannot calculate an object + a string");
    assert_eq!(run(".status.phase | test(\"(\")").await.unwrap_err().to_string(), "invalid regex");
    for code in ["error", "tonumber", "fromjson", "@base64d", "fromdate", "strptime(\"%Y\")", ".[]"]
    {
        let error = run(&format!("{secret}.value | {code}")).await.unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{code}: {error}");
    }
}
