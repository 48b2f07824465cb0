use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::*;

fn parse_binding(yaml: &str) -> Result<Binding, FieldError> {
    let config =
        Config::parse(format!("{{configVersion: v1, kubernetes: [{{{yaml}}}]}}").as_bytes());
    Ok(config?.bindings.remove(0))
}

#[test]
fn the_defaults_are_shell_operators() {
    let binding = parse_binding("kind: pods").unwrap();
    assert_eq!((&*binding.name, &*binding.queue, binding.kind), ("kubernetes", "main", Kind::Pod));
    assert_eq!(binding.on_events, [Change::Added, Change::Modified, Change::Deleted]);
    assert!(binding.on_synchronization && binding.keep_objects && !binding.allow_failure);
    assert_ne!(parse_binding("kind: pods, apiVersion: metrics.k8s.io/v1").unwrap().kind, Kind::Pod);
}

#[test]
fn watch_event_is_the_old_name_and_gives_way_to_the_new() {
    let events = |yaml: &str| parse_binding(&format!("kind: Pod, {yaml}")).unwrap().on_events;
    assert_eq!(events("watchEvent: [Added]"), [Change::Added]);
    assert_eq!(events("watchEvent: [Added], executeHookOnEvent: []"), []);
}

#[test]
fn json_and_yaml_are_read_however_they_were_saved() {
    let yaml = "---\r\nconfigVersion: v1\r\nonStartup: -3\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = "\u{feff}{\n\t\"configVersion\":\"v1\",\n\t\"onStartup\":-3\n}";
    for output in [yaml.as_bytes(), &utf16, json.as_bytes()] {
        assert_eq!(Config::parse(output).unwrap().on_startup, Some(-3));
    }
}

#[test]
fn a_bad_configuration_is_refused_by_name() {
    for (output, expected) in [
        ("", "it is empty"),
        ("hello", "it must be a map"),
        ("a: [", "YAML or JSON"),
        ("a: 1\n---\nb: 2", "more than one document"),
        ("configVersion: v1\nonStartup:\u{a0}1", "line 2, column 11 has a no-break space"),
        ("onStartup: 1", "configVersion: it must be v1"),
        ("configVersion: v1", "neither onStartup nor"),
        ("{configVersion: v1, kubernetes: [{kind: jobs.batch}]}", "belongs in apiVersion"),
        ("{configVersion: v1, onStartup: soon}", "onStartup: invalid type"),
        ("{configVersion: v1, onStartup: 1, kubernets: []}", "kubernets: there is no such key"),
        ("{configVersion: v1, kubernetesMutating: []}", "Mutating: podwright does not support"),
        ("{configVersion: v1, schedule: [{crontab: x}]}", "schedule[0].crontab: it must have 5"),
        (
            "{configVersion: v1, schedule: [{crontab: '@daily', kind: Pod}]}",
            "kind: there is no such",
        ),
        (
            "{configVersion: v1, schedule: [{crontab: '@daily', includeSnapshotsFrom: [schedule]}]}",
            "schedule[0].includeSnapshotsFrom: 0 bindings",
        ),
        ("{configVersion: v1, settings: {executionMinInterval: often}}", "it must be a duration"),
        ("{configVersion: v1, settings: {executionBurst: -1}}", "settings.executionBurst: invalid"),
    ] {
        let error = Config::parse(output.as_bytes()).err().unwrap().to_string();
        assert!(error.contains(expected), "{output}: {error}");
    }
}

#[test]
fn a_bad_binding_is_refused_by_name() {
    for (yaml, expected) in [
        ("resynchronizationPeriod: daily", "resynchronizationPeriod: it must be a duration"),
        ("jqfilter: .", "jqfilter: there is no such key"),
        ("jqFilter: env", "jqFilter: there is no filter env"),
        ("apiVersion: ../v1", "apiVersion: it must be"),
        ("executeHookOnEvent: [Created]", "executeHookOnEvent: unknown variant `Created`"),
        ("includeSnapshotsFrom: [x]", "includeSnapshotsFrom: 0 bindings are named \"x\""),
        ("labelSelector: {app: a}", "labelSelector.app: there is no such key"),
        ("labelSelector: {matchLabels: {a: 'b,c'}}", "labelSelector.matchLabels: \"b,c\" cannot"),
        (
            "labelSelector: {matchExpressions: [{key: a, operator: In}]}",
            "labelSelector.matchExpressions[0].operator",
        ),
        (
            "fieldSelector: {matchExpressions: [{field: spec.priority, operator: =, value: '1'}]}",
            "fieldSelector.matchExpressions[0].field: Kubernetes cannot select",
        ),
        ("namespace: web", "namespace: it must be a map"),
        ("namespace: {nameSelector: {}}", "namespace.nameSelector.matchNames: it is required"),
        ("namespace: {nameSelector: ['']}", "namespace.nameSelector.matchNames: a name is empty"),
    ] {
        let error = parse_binding(&format!("kind: Pod, {yaml}")).err().unwrap().to_string();
        assert!(error.starts_with(&format!("kubernetes[0].{expected}")), "{yaml}: {error}");
    }
}

#[test]
fn selectors_choose_pods_as_the_api_server_would() {
    let pod: Pod = serde_json::from_value(json!({
        "metadata": {"name": "a", "namespace": "web", "labels": {"tier": "front"}},
        "status": {"phase": "Running"},
    }))
    .unwrap();
    let field = |field, operator, value| {
        let test = json!({"field": field, "operator": operator, "value": value});
        format!("fieldSelector: {{matchExpressions: [{test}]}}")
    };
    let label = |test| format!("labelSelector: {{matchExpressions: [{{{test}}}]}}");
    for (yaml, chosen) in [
        ("nameSelector: {matchNames: [a, b]}".into(), true),
        ("nameSelector: {matchNames: [b]}".into(), false),
        ("nameSelector: {matchNames: []}".into(), true),
        ("namespace: {nameSelector: [web]}".into(), true),
        ("namespace: {nameSelector: {matchNames: [db]}}".into(), false),
        ("labelSelector: {matchLabels: {tier: front}}".into(), true),
        ("labelSelector: {matchLabels: {tier: front, app: x}}".into(), false),
        (label("key: app, operator: NotIn, values: [x]"), true),
        (label("key: tier, operator: DoesNotExist"), false),
        (field("status.phase", "Equals", "Running"), true),
        (field("status.phase", "!=", "Running"), false),
        (field("status.podIP", "==", ""), true),
        (field("spec.hostNetwork", "=", "false"), true),
    ] {
        let selection = parse_binding(&format!("kind: Pod, {yaml}")).unwrap().selection;
        assert_eq!(selection.has_pod(&pod), chosen, "{yaml}");
    }
}

#[test]
fn a_field_value_stays_text() {
    let yaml = "kind: Secret, fieldSelector: {matchExpressions: [{field: type, operator: NotEquals, value: 'a,b=c'}]}";
    assert_eq!(parse_binding(yaml).unwrap().selection.field_selector(), r"type!=a\,b\=c");
}
