//! The API server's rules for labels and selectors, which it does not apply inside a custom resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use podwright_core::names;

const NAME: &str = "must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit \
                    at each end";

/// An error begins with the path of its field, below `path`.
pub(crate) fn selector(path: &str, selector: LabelSelector) -> Result<Selector, String> {
    for (key, value) in selector.match_labels.iter().flatten() {
        label(key, value).map_err(|why| format!("{path}.matchLabels: {why}"))?;
    }
    for (index, it) in selector.match_expressions.iter().flatten().enumerate() {
        let path = format!("{path}.matchExpressions[{index}]");
        qualified(&it.key).map_err(|why| format!("{path}.key: {why}"))?;
        let has_values = it.values.as_ref().is_some_and(|values| !values.is_empty());
        return Err(match (it.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
            ("In" | "NotIn", false) => format!("{path}.values: {} needs some", it.operator),
            ("Exists" | "DoesNotExist", true) => {
                format!("{path}.values: {} takes none", it.operator)
            }
            _ => format!("{path}.operator: must be In, NotIn, Exists or DoesNotExist"),
        });
    }
    Selector::try_from(selector).map_err(|error| format!("{path}: {error}"))
}

pub(crate) fn label(key: &str, value: &str) -> Result<(), String> {
    qualified(key)?;
    if value.is_empty() || is_name(value) {
        Ok(())
    } else {
        Err(format!("the value of {key} {NAME}"))
    }
}

/// A name with an optional prefix, as in `example.com/idle`.
pub(crate) fn qualified(key: &str) -> Result<(), String> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(it, name)| (Some(it), name));
    if !is_name(name) {
        Err(format!("the name in {key:?} {NAME}"))
    } else if !prefix.is_none_or(names::is_dns_subdomain) {
        Err(format!("the prefix of {key:?} must be a lower-case DNS name"))
    } else {
        Ok(())
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && names::is_label_value(text)
}
