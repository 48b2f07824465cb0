//! Whether a pod may use an image that another pod has brought to the node.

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
