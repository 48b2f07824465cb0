//! API objects as JSON values.

use serde_json::Value;

/// By way of text, since `to_value` would add a second serializer for every type to the binary.
pub(crate) fn to_json(text: serde_json::Result<Vec<u8>>) -> Value {
    text.and_then(|text| serde_json::from_slice(&text)).unwrap_or_default()
}
