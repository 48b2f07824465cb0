//! The API's JSON, read only as far as needed to tell objects apart. Objects are decoded later
//! and one by one, so that a bad one spoils nothing else.

use std::collections::VecDeque;

use podwright_json::Raw;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    ObjectId,
    error::{RequestError, Status},
};

#[derive(Clone)]
pub(crate) struct RawObject {
    pub(crate) id: ObjectId,
    pub(crate) version: String,
    /// Without `managedFields`, which would take most of the time and memory of decoding.
    pub(crate) json: String,
}

impl RawObject {
    /// `type_fields` go at the start of an object that has neither `apiVersion` nor `kind`.
    fn parse(json: &str, type_fields: &str) -> Result<Self, RequestError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Object<'a> {
            api_version: Option<IgnoredAny>,
            kind: Option<IgnoredAny>,
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata<'a> {
            name: String,
            namespace: Option<String>,
            uid: Option<String>,
            resource_version: String,
            #[serde(borrow)]
            managed_fields: Option<Raw<'a>>,
        }

        let Object { api_version, kind, metadata } =
            parse(json, "an object has no name or version")?;
        let mut json = match metadata.managed_fields {
            Some(Raw(managed)) => without_managed_fields(json, managed),
            None => json.to_owned(),
        };
        if api_version.or(kind).is_none() {
            json.insert_str(1, type_fields);
        }
        let id = ObjectId {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name,
            uid: metadata.uid.unwrap_or_default(),
        };
        Ok(Self { id, version: metadata.resource_version, json })
    }
}

/// `value` is a part of `json`.
fn without_managed_fields(json: &str, value: &str) -> String {
    let start = value.as_ptr().addr() - json.as_ptr().addr();
    let (before, after) = (&json[..start], &json[start + value.len()..]);
    match before.strip_suffix(r#","managedFields":"#) {
        Some(before) => [before, after].concat(),
        // The API server would not write it so, but a proxy may.
        None => [before, "null", after].concat(),
    }
}

pub(crate) struct Page {
    pub(crate) objects: VecDeque<RawObject>,
    pub(crate) version: String,
    /// Empty on the last page.
    pub(crate) next: String,
}

impl Page {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, RequestError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            api_version: Option<String>,
            kind: Option<String>,
            metadata: Metadata,
            // It may be null but not missing: whatever lacks it must not pass for an empty list.
            #[serde(borrow, deserialize_with = "Option::deserialize")]
            items: Option<Vec<Raw<'a>>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: String,
            r#continue: Option<String>,
        }

        let List { api_version, kind, metadata, items } =
            parse(text(body)?, "the answer is not a complete list")?;
        // The items of a built-in resource lack the type that they have in a watch.
        let kind = kind.as_deref().and_then(|kind| kind.strip_suffix("List"));
        let type_fields = match (api_version, kind) {
            (Some(version), Some(kind)) if !kind.is_empty() => {
                format!(r#""apiVersion":{},"kind":{},"#, Value::from(version), Value::from(kind))
            }
            _ => String::new(),
        };
        let objects =
            items.into_iter().flatten().map(|item| RawObject::parse(item.0, &type_fields));
        Ok(Self {
            objects: objects.collect::<Result<_, _>>()?,
            version: metadata.resource_version,
            next: metadata.r#continue.unwrap_or_default(),
        })
    }
}

/// One line of a watch.
pub(crate) enum Line {
    Present(RawObject),
    Deleted(RawObject),
    Bookmark { version: String, ends_list: bool },
}

impl Line {
    /// An `ERROR` event gives the failure that it reports.
    pub(crate) fn parse(line: &[u8]) -> Result<Self, RequestError> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: Raw<'a>,
        }
        #[derive(Deserialize)]
        struct Bookmark {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: String,
            annotations: Option<Annotations>,
        }
        #[derive(Deserialize)]
        struct Annotations {
            #[serde(rename = "k8s.io/initial-events-end")]
            end: Option<IgnoredAny>,
        }

        const GARBLED: &str = "the answer is not a watch event";
        let Envelope { r#type, object } = parse(text(line)?, GARBLED)?;
        match r#type {
            "ADDED" | "MODIFIED" => RawObject::parse(object.0, "").map(Self::Present),
            "DELETED" => RawObject::parse(object.0, "").map(Self::Deleted),
            "BOOKMARK" => {
                let Bookmark { metadata } = parse(object.0, GARBLED)?;
                let ends_list = metadata.annotations.is_some_and(|found| found.end.is_some());
                Ok(Self::Bookmark { version: metadata.resource_version, ends_list })
            }
            "ERROR" => Err(parse::<Status>(object.0, GARBLED)?.into()),
            _ => Err(RequestError::protocol(GARBLED)),
        }
    }
}

fn text(bytes: &[u8]) -> Result<&str, RequestError> {
    str::from_utf8(bytes).map_err(|_| RequestError::protocol("the answer is not UTF-8"))
}

/// serde's own message quotes the input, which may be secret, so `complaint` stands for it.
fn parse<'a, T: Deserialize<'a>>(json: &'a str, complaint: &str) -> Result<T, RequestError> {
    podwright_json::from_str(json).map_err(|_| RequestError::protocol(complaint))
}

/// What can be said of a decoding error without quoting the object.
pub(crate) fn redact(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let names_a_type = text.starts_with("invalid type: ") || text.starts_with("invalid value: ");
    match text.rsplit_once(", expected ") {
        Some((_, expected)) if names_a_type => format!("expected {expected}"),
        _ => format!("bad value at column {}", error.column()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn managed_fields_are_cut_out_and_nothing_else() {
        let json = r#"{"a":"é","metadata":{"managedFields": [{"f:x":{}}],"name":"n","resourceVersion":"1"},"managedFields":1}"#;
        assert_eq!(
            RawObject::parse(json, "").unwrap().json,
            json.replace(r#"[{"f:x":{}}]"#, "null")
        );
        let member = r#","managedFields":[{"k:{\"a\":\"]\"}":{}}]"#;
        let json = format!(r#"{{"metadata":{{"name":"n","resourceVersion":"1"{member}}}}}"#);
        assert_eq!(RawObject::parse(&json, "").unwrap().json, json.replace(member, ""));
    }

    #[test]
    fn items_get_their_type_from_the_list() {
        let metadata = r#""metadata":{"name":"n","resourceVersion":"1"}"#;
        let typed = format!(r#"{{"apiVersion":"batch/v1","kind":"Job",{metadata}}}"#);
        let list = format!(
            r#"{{"apiVersion":"batch/v1","kind":"JobList",{metadata},"items":[ {{{metadata}}},{typed}]}}"#
        );
        let objects = Page::parse(list.as_bytes()).unwrap().objects;
        assert_eq!([&objects[0].json, &objects[1].json], [&typed; 2]);
    }

    #[test]
    fn only_a_list_passes_for_a_list() {
        let version = r#""metadata":{"resourceVersion":"1"}"#;
        for body in ["", "{}", "<html>", r#"{"items":[]}"#, &format!("{{{version}}}")] {
            assert!(Page::parse(body.as_bytes()).is_err(), "{body}");
        }
        assert!(Page::parse(format!(r#"{{{version},"items":[{{}}]}}"#).as_bytes()).is_err());
        assert!(Page::parse(format!(r#"{{{version},"items":null}}"#).as_bytes()).is_ok());
    }

    #[test]
    fn a_decoding_error_does_not_quote_the_object() {
        use k8s_openapi::api::core::v1::Secret;
        for json in [
            r#"{"immutable":"x, expected hunter2"}"#,
            r#"{"metadata":{"creationTimestamp":"x, expected hunter2"}}"#,
        ] {
            let reason = redact(&serde_json::from_str::<Secret>(json).unwrap_err());
            assert!(!reason.contains("hunter2") && reason.contains("column"), "{reason}");
        }
    }
}
