use std::{collections::BTreeSet, env, fs};

use k8s_openapi::{
    api::core::v1 as api,
    serde::{
        Deserializer,
        de::{self, DeserializeOwned, Visitor},
        forward_to_deserialize_any,
    },
};
use serde_json::json;

use super::*;
use crate::test_cluster::test_pod;

/// A deserializer that only notes which fields a struct asks it for.
struct FieldNames<'a>(&'a mut BTreeSet<&'static str>);

impl<'de> Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no data"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0.extend(fields);
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

fn fields_of<T: DeserializeOwned>() -> BTreeSet<&'static str> {
    let mut names = BTreeSet::new();
    assert!(T::deserialize(FieldNames(&mut names)).is_err());
    names
}

/// Every kind in the table, outer ones first.
fn kinds() -> Vec<&'static Kind> {
    let mut kinds = vec![&fields::POD_SPEC];
    let mut next = 0;
    while let Some(&kind) = kinds.get(next) {
        for (_, support) in kind.fields {
            if let Support::Nested(inner) = support
                && kinds.iter().all(|known| known.name != inner.name)
            {
                kinds.push(inner);
            }
        }
        next += 1;
    }
    kinds
}

#[test]
fn every_field_of_the_api_is_classified() {
    for kind in kinds() {
        let in_api = match kind.name {
            "Container" => &fields_of::<api::Container>() | &fields_of::<api::EphemeralContainer>(),
            "EnvVar" => fields_of::<api::EnvVar>(),
            "EnvVarSource" => fields_of::<api::EnvVarSource>(),
            "GRPCAction" => fields_of::<api::GRPCAction>(),
            "HTTPGetAction" => fields_of::<api::HTTPGetAction>(),
            "Lifecycle" => fields_of::<api::Lifecycle>(),
            "LifecycleHandler" => fields_of::<api::LifecycleHandler>(),
            "PodSecurityContext" => fields_of::<api::PodSecurityContext>(),
            "PodSpec" => fields_of::<api::PodSpec>(),
            "Probe" => fields_of::<api::Probe>(),
            "ResourceRequirements" => fields_of::<api::ResourceRequirements>(),
            "SecurityContext" => fields_of::<api::SecurityContext>(),
            "VolumeMount" => fields_of::<api::VolumeMount>(),
            other => panic!("name the API type of {other} here"),
        };
        let classified: BTreeSet<_> = kind.fields.iter().map(|(name, _)| *name).collect();
        assert_eq!(&classified ^ &in_api, BTreeSet::new(), "these fields of {} differ", kind.name);
    }
}

fn markdown(kind: &Kind) -> String {
    let mut table = format!("\n### {}\n\n| Field | Treatment |\n|---|---|\n", kind.name);
    for (name, support) in kind.fields {
        let support = if let Support::Checked(if_known, _) = support { if_known } else { support };
        let treatment = match support {
            Support::ByRuntime => "Supported [on some runtimes](pod-spec.md#runtimes)".to_owned(),
            Support::Supported | Support::Checked(..) => "Supported".to_owned(),
            Support::Nested(Kind { name, .. }) => format!("See [{name}](#{})", name.to_lowercase()),
            Support::NotOurs => "Not the node's business".to_owned(),
            Support::NoEffect(why) => format!("No effect: {why}"),
        };
        table += &format!("| `{name}` | {treatment} |\n");
    }
    table
}

#[test]
fn the_docs_show_the_same_table() {
    const MARK: &str = "<!-- generated field tables -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/compatibility.md");
    let page = fs::read_to_string(path).unwrap();
    let [before, documented, after] = page.split(MARK).collect::<Vec<_>>()[..] else {
        panic!("{path} should have the mark twice")
    };
    let tables = kinds().into_iter().map(markdown).collect::<String>() + "\n";
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, [before, &tables, after].join(MARK)).unwrap();
    } else {
        assert!(documented == tables, "{path} is stale: run this test with UPDATE_DOCS=1");
    }
}

fn refused(spec: Value) -> Option<String> {
    refusal(&test_pod(spec).into()).map(|refusal| refusal.to_string())
}

#[test]
fn accepts_what_asks_for_nothing_unsupported() {
    let spec = json!({
        "hostUsers": true,
        "priority": 7,
        "resources": {"limits": {}},
        "resourceClaims": [],
        "initContainers": [{"name": "sidecar", "restartPolicy": "Always"}],
        "containers": [{"name": "c", "resources": {"limits": {"cpu": "1", "hugepages-2Mi": "0"}}}],
    });
    assert_eq!(refused(spec), None);
}

#[test]
fn names_the_refused_field() {
    let rule = |action| json!([{"action": action, "exitCodes": {"operator": "In", "values": [1]}}]);
    let known =
        json!({"name": "c", "restartPolicy": "Never", "restartPolicyRules": rule("Restart")});
    assert_eq!(refused(json!({"containers": [known]})), None);
    let mount = json!({"name": "v", "mountPath": "/v", "bindMountOptions": ["nodev", "suid"]});
    let cases = [
        (json!({"restartPolicy": "Sometimes"}), "restartPolicy"),
        (json!({"restartPolicyRules": rule("Reboot")}), "restartPolicyRules"),
        (json!({"volumeMounts": [mount]}), "volumeMounts[0].bindMountOptions"),
        (json!({"startupProbe": {"grpc": {"port": 1, "mode": "QUIC"}}}), "startupProbe.grpc.mode"),
    ];
    for (mut container, field) in cases {
        container["name"] = "second".into();
        let message = refused(json!({"containers": [{"name": "first"}, container]})).unwrap();
        assert!(message.starts_with(&format!("spec.containers[1].{field}: ")), "{message}");
    }
}

#[test]
fn refuses_unknown_fields_and_names_that_are_paths() {
    let mut entry = PodEntry::from(test_pod(json!({"containers": []})));
    entry.unknown_fields.push("spec.teleport".into());
    assert!(refusal(&entry).unwrap().to_string().starts_with("spec.teleport: "));

    for list in ["initContainers", "containers", "ephemeralContainers", "volumes"] {
        let mut spec = json!({"containers": []});
        spec[list] = json!([{"name": "../x"}]);
        assert!(refused(spec).unwrap().starts_with(&format!("spec.{list}[0].name: ")));
    }
    let mut pod = test_pod(json!({"containers": []}));
    pod.metadata.uid = Some("..".into());
    assert!(refusal(&pod.into()).unwrap().to_string().starts_with("metadata.uid: "));
}

#[test]
fn names_each_field_that_needs_a_feature_of_the_runtime() {
    let rule = json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In"}});
    let pod = test_pod(json!({
        "hostUsers": false,
        "hostNetwork": true,
        "volumes": [{"name": "plain"}, {"name": "image", "image": {}}],
        "initContainers": [{"name": "a", "restartPolicyRules": [rule]}],
        "containers": [{"name": "b"}, {"name": "c", "lifecycle": {"stopSignal": "SIGINT"}}],
        "ephemeralContainers": [{"name": "d", "volumeMounts": [
            {"name": "plain", "mountPath": "/p", "subPath": "p", "bindMountOptions": ["nodev"]},
            {"name": "image", "mountPath": "/i", "subPath": "i"},
        ]}],
    }));
    let needs = Feature::needed_by(&pod).into_iter().map(|(field, it)| format!("{field} {it:?}"));
    let expected = [
        "spec.hostUsers UserNamespaces",
        "spec.hostNetwork UserNamespacesOnHostNetwork",
        "spec.volumes[1].image ImageVolumes",
        "spec.initContainers[0].restartPolicyRules RestartAllContainers",
        "spec.containers[1].lifecycle.stopSignal StopSignals",
        "spec.ephemeralContainers[0].volumeMounts[0].bindMountOptions BindMountOptions",
        "spec.ephemeralContainers[0].volumeMounts[1].name ImageVolumes",
        "spec.ephemeralContainers[0].volumeMounts[1].subPath ImageVolumeSubPaths",
    ];
    assert_eq!(Vec::from_iter(needs), expected);
}
