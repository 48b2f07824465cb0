//! The groups for key exchange that the node's HTTPS API offers.

use super::keys::Keys;

const KEY: &str = "tlsCurvePreferences";
/// P-256, P-384 and X25519.
const ON_OFFER: [u16; 3] = [23, 24, 29];

/// A group that is not on offer only makes the choice smaller.
pub(super) fn read(keys: &mut Keys) -> Vec<u16> {
    let number = |item: &serde_json::Value| u16::try_from(item.as_u64()?).ok();
    let items = keys.list(KEY);
    let given = items.iter().filter_map(|it| keys.expect(KEY, it, "a group's number", number(it)));
    let groups: Vec<_> = given.filter(|group| ON_OFFER.contains(group)).collect();
    if groups.is_empty() && !items.is_empty() {
        keys.problem(KEY, "name at least one of 23 (P-256), 24 (P-384) and 29 (X25519)");
    }
    groups
}
