//! Whether a pod may use an image that another pod has brought to the node.

use super::ImageName;

/// The kubelet's `imagePullCredentialsVerificationPolicy`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageVerification {
    /// Any pod may use any image that is on the node.
    NeverVerify,
    /// Any pod may use the images that the node's agent did not pull.
    #[default]
    NeverVerifyPreloadedImages,
    /// Of those, only the repositories that are listed. An entry may end in `/*`.
    NeverVerifyAllowlistedImages(Vec<String>),
    /// Every image needs credentials that have pulled it.
    AlwaysVerify,
}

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
    /// Whether any pod may use an image of this repository that the agent did not pull.
    pub(super) fn trusts_preloaded(&self, repository: &str) -> bool {
        let lists = |entry: &String| match entry.strip_suffix('*') {
            Some(prefix) => repository.starts_with(prefix),
            None => repository == entry,
        };
        match self {
            Self::NeverVerify | Self::NeverVerifyPreloadedImages => true,
            Self::NeverVerifyAllowlistedImages(allowlist) => allowlist.iter().any(lists),
            Self::AlwaysVerify => false,
        }
    }
}
