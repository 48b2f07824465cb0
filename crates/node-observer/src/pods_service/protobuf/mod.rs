//! A pod in Kubernetes' protobuf, byte for byte as Go's `Pod.Marshal` writes it.
//!
//! It is made from the pod's JSON and a table of 16 KiB. Generated types would be a second copy of
//! all of a pod's, with code to convert each.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot encode a pod: {0}")]
    Json(#[from] serde_json::Error),
    #[error("cannot encode a pod: the field {1} of {0} has no number")]
    UnknownField(&'static str, String),
    #[error("cannot encode a pod: a value is no {0}")]
    WrongType(&'static str),
}

struct Field {
    number: u32,
    name: &'static str,
    is_optional: bool,
    kind: &'static str,
}

static MESSAGES: LazyLock<BTreeMap<&str, Vec<Field>>> = LazyLock::new(|| {
    let lines = include_str!("fields.txt").lines().filter(|line| !line.starts_with('#'));
    let (mut messages, mut message) = (BTreeMap::<_, Vec<_>>::new(), "");
    for word in lines.flat_map(str::split_whitespace) {
        let Some((number, rest)) = word.split_once(':') else {
            message = word;
            continue;
        };
        let (name, kind) = rest.split_once(':').unwrap_or((rest, "string"));
        let number = number.parse().expect("the tests read the table");
        let (name, is_optional) = (name.trim_end_matches('?'), name.ends_with('?'));
        messages.entry(message).or_default().push(Field { number, name, is_optional, kind });
    }
    messages
});

pub(super) fn encode(pod: &Pod) -> Result<Vec<u8>, Error> {
    // Through text, since a second encoder of pods would add much to the binary.
    let mut json: Value = serde_json::from_str(&serde_json::to_string(pod)?)?;
    // Protobuf has these in an envelope, which the pods API does not use.
    take(&mut json, "apiVersion");
    take(&mut json, "kind");
    message("Pod", json)
}

fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|it| it.remove(key)).unwrap_or_default()
}

fn message(kind: &'static str, mut object: Value) -> Result<Vec<u8>, Error> {
    let bytes = take_fields(kind, &mut object)?;
    match object.as_object().and_then(|rest| rest.keys().next()) {
        Some(key) => Err(Error::UnknownField(kind, key.clone())),
        None => Ok(bytes),
    }
}

fn take_fields(message: &'static str, object: &mut Value) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    let fields = MESSAGES.get(message).ok_or(Error::WrongType(message))?;
    for &Field { number, name, is_optional, kind } in fields {
        match take(object, name) {
            _ if name.is_empty() => put_bytes(&mut out, number, &take_fields(kind, object)?),
            Value::Null if is_optional => {}
            Value::Array(items) => {
                items.into_iter().try_for_each(|item| put(&mut out, number, kind, item))?;
            }
            Value::Object(mut map) if kind.starts_with('{') => {
                map.sort_keys();
                for (key, value) in map {
                    let mut entry = Vec::new();
                    put_bytes(&mut entry, 1, key.as_bytes());
                    put(&mut entry, 2, kind.trim_matches(['{', '}']), value)?;
                    put_bytes(&mut out, number, &entry);
                }
            }
            value => put(&mut out, number, kind, value)?,
        }
    }
    Ok(out)
}

/// `Null` stands for the type's zero value.
fn put(out: &mut Vec<u8>, number: u32, kind: &'static str, value: Value) -> Result<(), Error> {
    let (integer, text) = (value.as_i64().or(value.as_bool().map(i64::from)), value.as_str());
    let mut inner = Vec::new();
    match kind {
        "int" if integer.is_some() || value.is_null() => {
            put_integer(out, number, integer.unwrap_or(0));
            return Ok(());
        }
        "string" if text.is_some() || value.is_null() => inner.extend(text.unwrap_or("").bytes()),
        "Quantity" => put_bytes(&mut inner, 1, text.unwrap_or("0").as_bytes()),
        "IntOrString" => {
            put_integer(&mut inner, 1, text.is_some().into());
            put_integer(&mut inner, 2, integer.unwrap_or(0));
            put_bytes(&mut inner, 3, text.unwrap_or("").as_bytes());
        }
        "Time" if value.is_null() => {}
        "Time" => {
            let time = text.and_then(|text| text.parse::<Timestamp>().ok());
            put_integer(&mut inner, 1, time.ok_or(Error::WrongType(kind))?.as_second());
            put_integer(&mut inner, 2, 0);
        }
        _ if value.is_object() || value.is_null() => inner = message(kind, value)?,
        _ => return Err(Error::WrongType(kind)),
    }
    put_bytes(out, number, &inner);
    Ok(())
}

fn put_integer(out: &mut Vec<u8>, number: u32, value: i64) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value.cast_unsigned(), out);
}

fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
}
