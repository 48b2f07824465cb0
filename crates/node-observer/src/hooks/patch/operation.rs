//! What a hook writes to `KUBERNETES_PATCH_PATH`.

use serde_json::Value;

use crate::{
    FieldError,
    hooks::{documents, fields::Fields, jq::Filter, kinds::KindName},
};

const MAX_OPERATIONS: usize = 1000;

pub(in crate::hooks) struct Operation {
    pub(super) kind: KindName,
    pub(super) namespace: Option<String>,
    /// Empty for a new object with a `generateName`.
    pub(super) name: String,
    pub(super) subresource: Option<String>,
    pub(super) action: Action,
    pub(super) ignores_missing_object: bool,
    /// Whether it applies even if the hook has failed.
    pub(super) ignores_hook_error: bool,
}

pub(super) enum Action {
    Create(Value, IfExists),
    Delete { propagation: &'static str },
    Patch { media_type: &'static str, patch: Value },
    Filter(Filter),
}

pub(super) enum IfExists {
    Fail,
    Keep,
    Replace,
}

/// All of them or none. It blocks while it compiles the filters.
pub(in crate::hooks) fn parse(bytes: &[u8]) -> Result<Vec<Operation>, FieldError> {
    let mut documents = documents::all(&documents::decode(bytes))?;
    documents.retain(|document| !document.is_null());
    if documents.len() > MAX_OPERATIONS {
        return Err(FieldError::new("", format!("it has more than {MAX_OPERATIONS} operations")));
    }
    let documents = documents.into_iter().enumerate();
    documents.map(|(at, document)| operation(Fields::new(format!("[{at}]"), document)?)).collect()
}

fn operation(mut fields: Fields) -> Result<Operation, FieldError> {
    let patch = |media_type, patch| Action::Patch { media_type, patch };
    let action = match fields.require::<String>("operation")?.as_str() {
        "Create" => Action::Create(embedded(&mut fields, "object")?, IfExists::Fail),
        "CreateIfNotExists" => Action::Create(embedded(&mut fields, "object")?, IfExists::Keep),
        "CreateOrUpdate" => Action::Create(embedded(&mut fields, "object")?, IfExists::Replace),
        "Delete" => Action::Delete { propagation: "Foreground" },
        "DeleteInBackground" => Action::Delete { propagation: "Background" },
        "DeleteNonCascading" => Action::Delete { propagation: "Orphan" },
        "MergePatch" => patch("application/merge-patch+json", embedded(&mut fields, "mergePatch")?),
        "JSONPatch" => patch("application/json-patch+json", embedded(&mut fields, "jsonPatch")?),
        "JQPatch" => {
            let filter = Filter::compile(&fields.require::<String>("jqFilter")?);
            Action::Filter(filter.map_err(|problem| fields.error("jqFilter", problem))?)
        }
        other => return Err(fields.error("operation", format!("there is no {other:.40?}"))),
    };
    let (kind, namespace, name) = if let Action::Create(object, _) = &action {
        // shell-operator takes these beside an object, and ignores them.
        for key in ["apiVersion", "kind", "namespace", "name"] {
            fields.text(key)?;
        }
        let mut object = Fields::new(fields.path_of("object"), object.clone())?;
        let mut metadata =
            object.map("metadata")?.ok_or_else(|| object.error("metadata", "it is required"))?;
        let name = segment(&mut metadata, "name")?.unwrap_or_default();
        (KindName::read(&mut object)?, segment(&mut metadata, "namespace")?, name)
    } else {
        let name = segment(&mut fields, "name")?;
        let name = name.ok_or_else(|| fields.error("name", "it is required"))?;
        (KindName::read(&mut fields)?, segment(&mut fields, "namespace")?, name)
    };
    let subresource = segment(&mut fields, "subresource")?;
    let operation = Operation {
        ignores_missing_object: fields.take("ignoreMissingObject")?.unwrap_or(false),
        ignores_hook_error: fields.take("ignoreHookError")?.unwrap_or(false)
            && subresource.as_deref() == Some("status"),
        subresource: subresource.filter(|_| !matches!(action, Action::Create(..))),
        kind,
        namespace,
        name,
        action,
    };
    fields.finish()?;
    Ok(operation)
}

/// A value, or a string with its JSON or YAML.
fn embedded(fields: &mut Fields, key: &str) -> Result<Value, FieldError> {
    match fields.require(key)? {
        Value::String(text) => documents::one(&text).map_err(|it| it.within(&fields.path_of(key))),
        value => Ok(value),
    }
}

/// It becomes one part of a URL's path. A subresource may be written as `/status`.
fn segment(fields: &mut Fields, key: &str) -> Result<Option<String>, FieldError> {
    let Some(text) = fields.text(key)? else { return Ok(None) };
    let text = text.strip_prefix('/').filter(|_| key == "subresource").unwrap_or(&text);
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(fields.error(key, "it must not be . or .., nor contain / or %"));
    }
    Ok(Some(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_json_and_yaml_documents_are_read_however_they_were_saved() {
        let json = r#"{"operation": "Delete", "kind": "cm", "name": "a"}"#;
        let yaml = "---\noperation: Create\nobject: |\n  kind: cm\n  metadata: {name: a}\n";
        for text in [json.repeat(2), yaml.repeat(2) + "---\n"] {
            for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
                let names = parse(text.as_bytes()).unwrap().into_iter().map(|it| it.name);
                assert_eq!(names.collect::<Vec<_>>(), ["a", "a"], "{text}");
            }
        }
        assert_eq!(parse(b"{operation: Delete, kind: cm, name: no}").unwrap()[0].name, "no");
        assert!(parse(b"\n").unwrap().is_empty());
    }

    #[test]
    fn a_bad_operation_is_refused_by_name() {
        let delete = r#"{"operation": "Delete", "kind": "cm", "name": "a"}"#;
        for (text, expected) in [
            ("{operation: Apply}", "[0].operation: there is no \"Apply\""),
            (&format!("{delete} 1"), "[1]: it must be a map"),
            (&delete.repeat(1001), "more than 1000 operations"),
            ("{operation: Delete, kind: cm}", "[0].name: it is required"),
            ("{operation: Delete, name: a}", "[0].kind: it is required"),
            ("{operation: Delete, kind: cm, name: a/b}", "[0].name: it must not"),
            ("{operation: Delete, kind: cm, name: a, namespace: ..}", "[0].namespace: it must not"),
            ("{operation: Delete, kind: cm, name: a, force: true}", "[0].force: there is no such"),
            ("{operation: Create, object: {kind: cm}}", "[0].object.metadata: it is required"),
            ("{operation: MergePatch, mergePatch: '{'}", "[0].mergePatch: it cannot be read"),
            ("{operation: JQPatch, jqFilter: env}", "[0].jqFilter: there is no filter env"),
        ] {
            let error = parse(text.as_bytes()).err().unwrap().to_string();
            assert!(error.contains(expected), "{text:.80}: {error}");
        }
    }
}
