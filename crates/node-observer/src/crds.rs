//! Makes the CRDs of `deploy` from the Rust types. Only tests do, so that the agent
//! carries no schema generator. `UPDATE_CRDS=1 cargo test -p podwright-node-observer crd` writes the files.

use std::{env, fs, path::Path};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

pub(crate) struct Names {
    pub(crate) kind: &'static str,
    pub(crate) plural: &'static str,
    pub(crate) namespaced: bool,
    pub(crate) description: &'static str,
}

pub(crate) fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Each column of `kubectl get` is a name, a type and a JSON path.
pub(crate) fn make<Spec: JsonSchema>(group: &str, names: &Names, columns: &[[&str; 3]]) -> Value {
    let age = ["Age", "date", ".metadata.creationTimestamp"];
    let columns = columns.iter().chain([&age]);
    let columns =
        columns.map(|[name, kind, path]| json!({"name": name, "type": kind, "jsonPath": path}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", names.plural)},
        "spec": {
            "group": group,
            "scope": if names.namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": names.kind,
                "plural": names.plural,
                "singular": names.kind.to_lowercase(),
            },
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns.collect::<Vec<_>>(),
                "schema": {"openAPIV3Schema": {
                    "description": names.description,
                    "type": "object",
                    "required": ["spec"],
                    "properties": {"spec": schema::<Spec>()},
                }},
            }],
        },
    })
}

/// Fails unless the file holds this CRD.
pub(crate) fn compare(file: &str, crd: Value) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file);
    let command = "UPDATE_CRDS=1 cargo test -p podwright-node-observer crd";
    if env::var_os("UPDATE_CRDS").is_some() {
        let yaml = serde_saphyr::to_string(&crd).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("# Made from the Rust types by: {command}\n{yaml}")).unwrap();
    }
    let stored = fs::read_to_string(&path).ok();
    let stored = stored.map(|yaml| serde_saphyr::from_str::<Value>(&yaml).unwrap());
    assert!(stored == Some(crd), "{file} differs from the Rust types; run: {command}");
}

/// Takes out what the API server refuses or has no use for.
fn make_structural(schema: &mut Value) {
    let Some(keys) = schema.as_object_mut() else { return };
    // The server drops a null where none is allowed, and the defaults are the agent's.
    for key in ["title", "nullable", "default"] {
        keys.remove(key);
    }
    if keys.get("additionalProperties") == Some(&Value::Bool(false)) {
        keys.remove("additionalProperties");
    }
    if keys.get("format").is_some_and(|format| format != "int32" && format != "int64") {
        keys.remove("format");
    }
    for (key, value) in keys {
        match (key.as_str(), value) {
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", inner) => make_structural(inner),
            _ => {}
        }
    }
}

pub(crate) fn label_selector(_: &mut SchemaGenerator) -> Schema {
    let text = json!({"type": "string"});
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "additionalProperties": text},
            "matchExpressions": {"type": "array", "items": {
                "type": "object",
                "required": ["key", "operator"],
                "properties": {
                    "key": text,
                    "operator": text,
                    "values": {"type": "array", "items": text},
                },
            }},
        },
    })
}

/// A container's `Probe`.
pub(crate) fn probe(_: &mut SchemaGenerator) -> Schema {
    let (text, port) = (json!({"type": "string"}), json!({"x-kubernetes-int-or-string": true}));
    let number = json!({"type": "integer", "format": "int32"});
    json_schema!({
        "type": "object",
        "properties": {
            "exec": {"type": "object", "properties": {"command": {"type": "array", "items": text}}},
            "httpGet": {"type": "object", "required": ["port"], "properties": {
                "host": text,
                "path": text,
                "port": port,
                "scheme": text,
                "httpHeaders": {"type": "array", "items": {
                    "type": "object",
                    "required": ["name", "value"],
                    "properties": {"name": text, "value": text},
                }},
            }},
            "tcpSocket": {
                "type": "object",
                "required": ["port"],
                "properties": {"host": text, "port": port},
            },
            "grpc": {
                "type": "object",
                "required": ["port"],
                "properties": {"port": number, "service": text},
            },
            "initialDelaySeconds": number,
            "timeoutSeconds": number,
            "periodSeconds": number,
            "successThreshold": number,
            "failureThreshold": number,
            "terminationGracePeriodSeconds": {"type": "integer", "format": "int64"},
        },
    })
}
