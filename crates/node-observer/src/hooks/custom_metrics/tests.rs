use prometheus_client::{encoding::text, registry::Registry};

use super::*;

fn page(metrics: &CustomMetrics) -> Vec<String> {
    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(metrics.clone()));
    text::encode_registry(&mut page, &registry).unwrap();
    page.lines().filter(|line| !line.starts_with("# HELP")).map(Into::into).collect()
}

fn refusals(metrics: &CustomMetrics, hook: &str, written: &str) -> Vec<String> {
    let refused = metrics.apply(hook, written.as_bytes());
    refused.iter().map(|(number, error)| format!("{number}: {error}")).collect()
}

#[test]
fn each_type_is_shown_under_the_name_that_the_hook_gave_it() {
    let metrics = CustomMetrics::default();
    let written = r#"{"name": "a_total", "action": "add", "value": 2, "labels": {"z": "\"\n", "e": ""}}
        {"name": "b", "add": 1, "group": null, "buckets": null}{"name": "c", "set": -3, "labels": {"hook": "other"}}
        {"name": "d", "action": "observe", "value": 5, "buckets": [1, 5]}"#;
    (0..2).for_each(|_| assert_eq!(refusals(&metrics, "h", written), [""; 0]));
    let expected = r#"# TYPE a counter
        a_total{hook="h",z="\"\n"} 4.0
        # TYPE b unknown
        b{hook="h"} 2.0
        # TYPE c gauge
        c{hook="h"} -3.0
        # TYPE d histogram
        d_sum{hook="h"} 10.0
        d_count{hook="h"} 2
        d_bucket{le="1.0",hook="h"} 0
        d_bucket{le="5.0",hook="h"} 2
        d_bucket{le="+Inf",hook="h"} 2"#;
    assert_eq!(page(&metrics), Vec::from_iter(expected.lines().map(str::trim)));
}

#[test]
fn a_run_replaces_the_groups_that_it_names_unless_its_file_is_broken() {
    let metrics = CustomMetrics::default();
    let set = |group, pod| {
        format!(r#"{{"group": "{group}", "name": "m", "set": 1, "labels": {{"p": "{pod}"}}}}"#)
    };
    let pods =
        || page(&metrics)[1..].iter().map(|it| it.split('"').nth(3).unwrap()).collect::<String>();
    refusals(&metrics, "h", &[set("g", "a"), set("g", "b"), set("", "c"), set("k", "d")].concat());
    assert_eq!(refusals(&metrics, "h", &(set("g", "e") + "{")).len(), 1);
    assert_eq!(pods(), "abcd");
    refusals(&metrics, "h", &set("g", "b"));
    assert_eq!(pods(), "bcd");
    refusals(&metrics, "another", r#"{"group": "k", "action": "expire"}"#);
    assert_eq!(pods(), "bc");
}

#[test]
fn a_bad_operation_is_refused_alone() {
    let first = r#"{"name": "h", "action": "observe", "value": 1, "buckets": [1]}"#;
    for (written, expected) in [
        (r#"{"name": "a"}"#, "it needs add"),
        (r#"{"name": "a", "add": 1, "set": 1}"#, "it needs add"),
        (r#"{"action": "expire"}"#, "it needs add"),
        (r#"{"name": "a", "add": -1}"#, "cannot go down"),
        (r#"{"name": "a", "action": "observe", "value": 1, "buckets": [2, 1]}"#, "rising buckets"),
        (r#"{"set": 1}"#, "cannot be the name of a metric"),
        (r#"{"name": "a b", "set": 1}"#, "cannot be the name of a metric"),
        (r#"{"name": "podwright_pods", "set": 1}"#, "begins with podwright_"),
        (r#"{"name": "a", "set": 1, "labels": {"a/b": "c"}}"#, "cannot be the name of a label"),
        (&format!(r#"{{"name": "{}", "set": 1}}"#, "a".repeat(1025)), "more than 1024 bytes"),
        (r#"{"name": "h", "set": 1}"#, "h is in use"),
        (r#"{"name": "h_count", "set": 1}"#, "h is in use"),
    ] {
        let metrics = CustomMetrics::default();
        let refused = refusals(&metrics, "h", &[first, written, first].concat());
        assert!(
            matches!(&refused[..], [it] if it.starts_with("2: ") && it.contains(expected)),
            "{refused:?}"
        );
        assert!(page(&metrics).contains(&"h_count{hook=\"h\"} 2".into()));
    }
}

#[test]
fn a_hook_has_only_so_many_series_and_keeps_those() {
    let metrics = CustomMetrics::default();
    let add = |n| format!(r#"{{"name": "m", "add": 1, "labels": {{"n": "{n}"}}}}"#);
    let written: String = (0..=MAX_SERIES).map(add).collect();
    for hook in ["a", "a", "b"] {
        assert_eq!(refusals(&metrics, hook, &written), ["2001: the hook has 2000 series already"]);
    }
    let page = page(&metrics);
    assert_eq!((page.len(), &*page[1]), (1 + 2 * MAX_SERIES, r#"m{hook="a",n="0"} 2.0"#));
}
