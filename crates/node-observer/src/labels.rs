//! The API server's rules for labels and selectors, which it does not apply inside a custom resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use podwright_core::names;

use crate::FieldError;

const NAME: &str = "must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit \
                    at each end";

#[derive(Debug, thiserror::Error)]
pub(crate) enum LabelError {
    #[error("the name in {0:?} {NAME}")]
    Name(String),
    #[error("the prefix of {0:?} must be a lower-case DNS name")]
    Prefix(String),
    #[error("the value of {0} {NAME}")]
    Value(String),
}

/// `path` is that of the selector's own field.
pub(crate) fn selector(path: &str, selector: LabelSelector) -> Result<Selector, FieldError> {
    for (key, value) in selector.match_labels.iter().flatten() {
        label(key, value).map_err(|error| FieldError::new("matchLabels", error).within(path))?;
    }
    for (index, it) in selector.match_expressions.iter().flatten().enumerate() {
        let path = format!("{path}.matchExpressions[{index}]");
        qualified(&it.key).map_err(|error| FieldError::new("key", error).within(&path))?;
        let has_values = it.values.as_ref().is_some_and(|values| !values.is_empty());
        let (field, why) = match (it.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
            ("In" | "NotIn", false) => ("values", format!("{} needs some", it.operator)),
            ("Exists" | "DoesNotExist", true) => ("values", format!("{} takes none", it.operator)),
            _ => ("operator", "must be In, NotIn, Exists or DoesNotExist".into()),
        };
        return Err(FieldError::new(field, why).within(&path));
    }
    Selector::try_from(selector).map_err(|error| FieldError::new(path, error))
}

pub(crate) fn label(key: &str, value: &str) -> Result<(), LabelError> {
    qualified(key)?;
    if names::is_label_value(value) { Ok(()) } else { Err(LabelError::Value(key.into())) }
}

/// A name with an optional prefix, as in `example.com/idle`.
pub(crate) fn qualified(key: &str) -> Result<(), LabelError> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(it, name)| (Some(it), name));
    if !is_name(name) {
        Err(LabelError::Name(key.into()))
    } else if !prefix.is_none_or(names::is_dns_subdomain) {
        Err(LabelError::Prefix(key.into()))
    } else {
        Ok(())
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && names::is_label_value(text)
}
