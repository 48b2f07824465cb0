//! What a file's bytes mean.

use std::path::Path;

use serde_json::{Value, json};

use super::pod;
use crate::{
    Source,
    file::{manifest, problem::FieldError, yaml},
};

const FULL: &str = include_str!("full.yaml");

fn parse(bytes: &[u8], node: &str) -> Result<manifest::Manifest, FieldError> {
    manifest::parse(bytes, node, Source::File)
}

fn uids(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let pods = parse(bytes.as_ref(), "n").unwrap().pods;
    pods.iter().map(|pod| pod.metadata.uid.clone().unwrap()).collect()
}

fn rejection(bytes: impl AsRef<[u8]>) -> String {
    parse(bytes.as_ref(), "n").unwrap_err().rejects(Path::new("f")).to_string()
}

/// kubernetes/kubernetes#67537. If this fails, an upgrade would restart every static pod.
#[test]
fn the_uid_is_the_same_in_every_release() {
    assert_eq!(uids(FULL), ["afc77e84e7000b9317c5d3e221da1b14"]);
}

#[test]
fn the_uid_follows_the_pod_and_the_node() {
    assert_ne!(uids(FULL.replace("0.5", "0.6")), uids(FULL));
    assert_ne!(uids(FULL.replace("{app: web}", "{app: web, a: ''}")), uids(FULL));
    let elsewhere = parse(FULL.as_bytes(), "m").unwrap().pods[0].metadata.uid.clone().unwrap();
    assert_ne!([elsewhere], uids(FULL)[..]);
}

#[test]
fn a_zero_changes_the_uid_only_if_it_has_a_meaning() {
    let with = |lines: &str| uids(format!("{}{lines}\n", pod("web", "one")));
    for (lines, default) in [
        ("    env: [{name: A@}]", ", value: ''"),
        ("    ports: [{containerPort: 80@}]", ", hostPort: 0, hostIP: '', name: ''"),
        ("    livenessProbe: {tcpSocket: {port: 80}@}", ", initialDelaySeconds: 0"),
        ("    livenessProbe: {httpGet: {port: 80@}}", ", host: ''"),
        ("    @", "securityContext: {privileged: false, procMount: Default}"),
        ("    volumeMounts: [{name: v, mountPath: /v@}]\n  volumes: [{name: v}]", ", subPath: ''"),
        ("  volumes: [{name: v@}]", ", emptyDir: {medium: ''}"),
        ("  @", "hostUsers: true"),
    ] {
        assert_eq!(with(&lines.replace('@', default)), with(&lines.replace('@', "")), "{default}");
    }
    for lines in [
        "    args: ['']",
        "    securityContext: {runAsUser: 0}",
        "    securityContext: {runAsNonRoot: false}",
        "    securityContext: {allowPrivilegeEscalation: false}",
        "  securityContext: {fsGroup: 0}",
        "  nodeSelector: {value: ''}",
        "  terminationGracePeriodSeconds: 0",
        "  enableServiceLinks: false",
        "  hostUsers: false",
    ] {
        assert_ne!(with(lines), with(""), "{lines}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_pod() {
    let value = yaml::documents(FULL).unwrap().remove(0);
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{FULL}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let texts = [
        FULL.replace('\n', "\r\n"),
        format!("\u{FEFF}{FULL}"),
        format!("---\n# nothing\n---\n{FULL}...\n---\n"),
        FULL.replace("0644", "420").replace("0.5", "500m").replace("64Mi", "67108864"),
        FULL.replace("spec:\n", "status: {}\nspec:\n  restartPolicy: Always\n  hostPID: false\n"),
        FULL.replace("name: web\n", "name: web\n  creationTimestamp: null\n  uid: a\n"),
        FULL.replace("Probe: *probe", "Probe: {<<: *probe}"),
        FULL.replace("Port: 8080", "Port: 8080.0"),
        value.to_string(),
        format!("{value:#}").replace("  ", "\t"),
        json!({"apiVersion": "v1", "kind": "List", "items": [value]}).to_string(),
    ];
    let latin_1_comment = [b"# caf\xe9\n", FULL.as_bytes()].concat();
    let others = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin_1_comment];
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        assert_eq!(uids(&bytes), uids(FULL), "{}", String::from_utf8_lossy(&bytes));
    }
    assert_eq!(
        uids(format!("{FULL}---\n{}", pod("b", "b"))),
        [uids(FULL), uids(pod("b", "b"))].concat()
    );
}

#[test]
fn a_pod_gets_the_kubelets_names_and_defaults() {
    let pod = json!(*parse(FULL.as_bytes(), "n").unwrap().pods[0]);
    let annotation = |name| format!("/metadata/annotations/kubernetes.io~1config.{name}");
    assert_eq!(pod.pointer(&annotation("hash")), pod.pointer("/metadata/uid"));
    assert_eq!(pod.pointer(&annotation("source")).unwrap(), "file");
    assert!(pod.pointer(&annotation("seen")).is_some_and(Value::is_string));
    for (pointer, expected) in [
        ("/metadata/name", json!("web-n")),
        ("/metadata/namespace", json!("default")),
        ("/spec/nodeName", json!("n")),
        ("/spec/tolerations", json!([{"operator": "Exists", "effect": "NoExecute"}])),
        ("/spec/terminationGracePeriodSeconds", json!(30)),
        ("/spec/containers/0/imagePullPolicy", json!("Always")),
        ("/spec/containers/0/ports/0/hostPort", json!(8080)),
        ("/spec/containers/0/resources/requests", json!({"cpu": "0.5", "memory": "64Mi"})),
        ("/spec/containers/0/livenessProbe/failureThreshold", json!(3)),
        ("/spec/containers/0/readinessProbe/httpGet/scheme", json!("HTTP")),
        ("/spec/volumes/0/emptyDir", json!({})),
        ("/spec/volumes/2/downwardAPI/items/0/mode", json!(0o644)),
    ] {
        assert_eq!(pod.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn a_rejection_names_the_line_and_the_field() {
    for (from, to, expected) in [
        ("kind: Pod", "kind: Deployment", "f:3: kind: must be Pod"),
        ("name: web", "name: ../web", "f:5: metadata.name: must be lower-case"),
        ("{app: web}", "{app: 1}", "f:6: metadata.labels.app: must be text; put it in quotes"),
        ("true", "'true'", "f:8: spec.hostNetwork: must be true or false"),
        (
            "image:",
            "imge:",
            "f:10: spec.containers[0].image: is required (is spec.containers[0].imge",
        ),
        (
            "Port: 8080",
            "Port: 80800",
            "f:17: spec.containers[0].ports[0].containerPort: must be from",
        ),
        (
            "Port: 8080",
            "Port: 80.5",
            "f:17: spec.containers[0].ports[0].containerPort: must be a whole",
        ),
        ("64Mi", "64MB", "f:19: spec.containers[0].resources.limits.memory: must be a quantity"),
        ("{name: info,", "{name: x,", "f:24: spec.containers[0].volumeMounts[0].name: is not in"),
        ("name: host", "name: scratch", "f:27: spec.volumes[1].name: is used twice"),
        (
            "hostPath: {path",
            "secret: {secretName",
            "f:28: spec.volumes[1].secret: a static pod cannot",
        ),
        (
            "hostNetwork: true",
            "serviceAccountName: a",
            "f:8: spec.serviceAccountName: a static pod",
        ),
        ("  labels: {app: web}", "  name: again", "f:6: cannot be read as YAML or JSON: duplicate"),
        ("  hostNetwork", "\thostNetwork", "f:8: cannot be read as YAML or JSON"),
    ] {
        let message = rejection(FULL.replacen(from, to, 1));
        assert!(message.starts_with(expected), "{message}");
    }
    let later = rejection(format!("---\n---\n{}---\n{}", pod("a", "a"), pod("b", "[]")));
    assert!(later.starts_with("f:19: spec.containers[0].image"), "{later}");
    assert_eq!(
        rejection(b"a: 1\nb: caf\xe9\n"),
        "f:2: it is neither UTF-8 nor UTF-16; save it as UTF-8"
    );
}

#[test]
fn an_invisible_character_is_named_only_if_it_is_the_cause() {
    let harmless = format!("# a\u{a0}b\n{}    args: [c\u{a0}d]\n", pod("web", "one"));
    assert!(parse(harmless.as_bytes(), "n").unwrap().warnings.is_empty());
    for (from, to, expected) in [
        ("kind: ", "kind:\u{a0}", "f:3: column 6 has a no-break space (U+00A0); type a plain"),
        ("  name", "\u{a0}\u{a0}name", "f:5: column 1 has a no-break space"),
        ("- name", "-\u{2003}name", "f:8: column 4 has an unusual space (U+2003)"),
        ("image", "\u{200b}image", "f:9: column 5 has an invisible character (U+200B); delete"),
        ("one", "one\u{a0}", "f:9: column 15 has a no-break space"),
        ("Pod", "Job", "f:3: kind: must be Pod"),
    ] {
        let message = rejection(harmless.replacen(from, to, 1));
        assert!(message.starts_with(expected), "{message}");
    }
    let warnings = parse(harmless.replace("args", "args\u{a0}").as_bytes(), "n").unwrap().warnings;
    assert!(warnings[1].message.starts_with("column 9 has a no-break space"), "{warnings:?}");
}

#[test]
fn a_rejection_quotes_no_value_and_no_escape() {
    let secret = rejection(format!("{}    env: [{{name: A, value: 31337}}]", pod("a", "a")));
    assert_eq!(secret, "f:9: spec.containers[0].env[0].value: must be text; put it in quotes");
    assert!(!rejection(FULL.replace("{app: web}", r#"{"\e[2J": 1}"#)).contains('\x1b'));
}

#[test]
fn a_misspelt_field_gets_a_warning() {
    let manifest = parse(FULL.replace("args:", "arg:").as_bytes(), "n").unwrap();
    let warnings: Vec<_> = manifest.warnings.iter().map(|it| (it.line, &*it.field)).collect();
    assert_eq!((manifest.pods.len(), warnings), (1, vec![(Some(12), "spec.containers[0].arg")]));
}

#[test]
fn nesting_and_aliases_are_limited() {
    let laughs = (1..12).fold("a0: &a0 x\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
    });
    let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(20));
    for text in [format!("{}{}", "[".repeat(40), "]".repeat(40)), laughs, long_aliases] {
        let message = rejection(text);
        assert!(message.contains("cannot be read as YAML or JSON"), "{message}");
    }
    assert!(rejection(format!("[{}]", "1,".repeat(100_001))).contains("100,000 values"));
}

#[test]
fn no_cut_or_misplaced_value_panics() {
    let rejected = (0..FULL.len()).filter(|end| parse(&FULL.as_bytes()[..*end], "n").is_err());
    assert!(rejected.count() > FULL.len() / 2);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut lines: Vec<_> = FULL.lines().map(String::from).collect();
        let line = &mut lines[random.usize(..FULL.lines().count())];
        line.truncate(line.find(':').unwrap_or_default());
        *line += [": []", ": [[{}]]", ": ~", ": {}", ": ''", ": -1", ": [~]"][random.usize(..7)];
        if let Ok(manifest) = parse(lines.join("\n").as_bytes(), "n") {
            assert!(!manifest.pods[0].spec.as_ref().unwrap().containers.is_empty());
        }
    }
}
