//! The names that Kubernetes allows.

use crate::ConfigError;

/// As for a namespace or a container.
pub(crate) fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

/// As for a node or a pod.
pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_word)
}

pub(crate) fn check_node(name: &str) -> Result<(), ConfigError> {
    if name.trim().is_empty() {
        Err(ConfigError::EmptyNodeName)
    } else if is_subdomain(name) {
        Ok(())
    } else {
        Err(ConfigError::InvalidName { of: "node", name: name.into() })
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
