//! The form of the entries of `preloadedImagesVerificationAllowlist`.

use super::{ImageName, ImageVerification};

impl ImageVerification {
    /// Whether the text is an image's name with no tag or digest, or a prefix that ends in `/*`.
    pub fn is_allowlist_entry(text: &str) -> bool {
        match text.strip_suffix("/*") {
            Some(prefix) => {
                !prefix.is_empty() && !prefix.contains(|c: char| c == '*' || c.is_whitespace())
            }
            // A name gets the default tag only if it has neither.
            None => ImageName::parse(text).is_ok_and(|name| name.as_str() != text),
        }
    }
}
