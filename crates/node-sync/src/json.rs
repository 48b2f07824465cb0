//! Helpers for patches.

use std::time::SystemTime;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

/// Whether the API server would store the two as the same: it drops most empty values.
pub(crate) fn equivalent(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(left), Value::Object(right)) => {
            left.iter().all(|(key, value)| {
                equivalent(value, &b[key]) || is_same_amount(key, value, &b[key])
            }) && right.iter().all(|(key, value)| left.contains_key(key) || is_empty(value))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equivalent(a, b))
        }
        _ => a == b || (is_empty(a) && is_empty(b)),
    }
}

/// The server writes a quantity in its own way, and a static pod's manifest in any.
fn is_same_amount(resource: &str, a: &Value, b: &Value) -> bool {
    let amount = |text: &Value| podwright_core::quantity::millis(text.as_str()?).ok();
    let is_resource = matches!(resource, "cpu" | "memory" | "ephemeral-storage");
    (is_resource || resource.starts_with("hugepages-"))
        && amount(a).is_some()
        && amount(a) == amount(b)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}

/// The items of a list, or none if it is missing.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The fields of an object, or none if it is missing.
pub(crate) fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The condition of this type in a status, or null.
pub(crate) fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = items(&status["conditions"]).iter();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// Makes a list in a strategic merge patch replace the server's, which it would be merged with.
pub(crate) fn replace_list(list: Option<&mut Value>) {
    if let Some(Value::Array(items)) = list {
        items.push(json!({"$patch": "replace"}));
    }
}

/// A time as the API writes it, to the second.
pub(crate) fn time(time: SystemTime) -> Value {
    json!(Time(Timestamp::try_from(time).unwrap_or_default()))
}

#[test]
fn an_amount_is_the_same_however_it_is_spelt() {
    let is_same = |key: &str, text: &str| equivalent(&json!({key: "0.5"}), &json!({key: text}));
    assert!(is_same("cpu", "500m") && !is_same("cpu", "501m") && !is_same("message", "500m"));
}
