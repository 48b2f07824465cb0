//! When a pod must prove its right to an image that is on the node.

use pod_manager::ImageVerification;

use super::{
    gates::{Gates, VERIFY_IMAGES},
    keys::Keys,
};

const POLICY: &str = "imagePullCredentialsVerificationPolicy";
const ALLOWLIST: &str = "preloadedImagesVerificationAllowlist";
const WITH_LIST: &str = "NeverVerifyAllowlistedImages";

pub(super) fn read(keys: &mut Keys, gates: &Gates) -> ImageVerification {
    let policies = ["NeverVerify", "NeverVerifyPreloadedImages", WITH_LIST, "AlwaysVerify"];
    let (policy, items) = (keys.choice(POLICY, &policies), keys.list(ALLOWLIST));
    if !gates.is_on(VERIFY_IMAGES) {
        return ImageVerification::NeverVerify;
    }
    if !items.is_empty() && policy != Some(WITH_LIST) {
        keys.problem(ALLOWLIST, &format!("it needs `{POLICY}: {WITH_LIST}`"));
    }
    let patterns = items.iter().filter_map(|item| {
        let pattern = item.as_str().filter(|it| ImageVerification::is_allowlist_entry(it));
        let expected = "an image's name with no tag or digest, or a prefix that ends in /*";
        keys.expect(ALLOWLIST, item, expected, pattern.map(String::from))
    });
    let patterns = patterns.collect();
    match policy {
        Some("NeverVerify") => ImageVerification::NeverVerify,
        Some(WITH_LIST) => ImageVerification::NeverVerifyAllowlistedImages(patterns),
        Some("AlwaysVerify") => ImageVerification::AlwaysVerify,
        _ => ImageVerification::default(),
    }
}
