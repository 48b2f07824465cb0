//! JSON as other programs write it.

use k8s_openapi::serde::{Deserialize, Deserializer};

/// For `deserialize_with`. Go, jq and a YAML key with no value all give `null` for what is empty.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
