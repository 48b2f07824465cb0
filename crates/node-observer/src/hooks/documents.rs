//! Reading the JSON or YAML that a hook has written.

use podwright_core::text::{self, NotUnicode};
use serde_json::Value;

use crate::FieldError;

pub(super) fn decode(bytes: &[u8]) -> String {
    text::decode(bytes).unwrap_or_else(NotUnicode::into_lossy)
}

/// JSON values one after another, or YAML documents. As in shell-operator, `yes` is text here, and
/// a boolean in [`one`].
pub(super) fn all(text: &str) -> Result<Vec<Value>, FieldError> {
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|_| yaml(text, true))
}

pub(super) fn one(text: &str) -> Result<Value, FieldError> {
    let mut documents = yaml(text, false)?;
    match (documents.pop(), documents.is_empty()) {
        (Some(document), true) => Ok(document),
        (Some(_), false) => Err(FieldError::new("", "it is more than one document")),
        (None, _) => Err(FieldError::new("", "it is empty")),
    }
}

fn yaml(text: &str, strict_booleans: bool) -> Result<Vec<Value>, FieldError> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: strict_booleans,
        budget: serde_saphyr::budget! { max_depth: 64, max_nodes: 100_000 },
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| FieldError::new("", format!("it cannot be read as YAML or JSON: {error}")))
}
