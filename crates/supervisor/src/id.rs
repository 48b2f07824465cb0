//! The IDs of sandboxes and containers. Each holds its pod's UID and a nonce, and so leads to its
//! folder with no search.
//!
//! Log shippers expect 64 hexadecimal digits: here the nonce, a digit for how the UID is written,
//! and the UID's own 32. `UID-NONCE` is for a UID of any other form, and is in older records.

const NONCE_LEN: usize = 31;
const SHORT_NONCE_LEN: usize = 16;
/// The UID is a static pod's hash.
const PLAIN: &str = "0";
/// The UID is a UUID.
const DASHED: &str = "1";

pub(crate) fn new(uid: &str) -> String {
    let nonce = format!("{:0NONCE_LEN$x}", fastrand::u128(..) >> 4);
    join(uid, &nonce).unwrap_or_else(|| format!("{uid}-{}", &nonce[..SHORT_NONCE_LEN]))
}

/// `None` if the two make no ID.
pub(crate) fn join(uid: &str, nonce: &str) -> Option<String> {
    let id = match nonce.len() {
        SHORT_NONCE_LEN => format!("{uid}-{nonce}"),
        _ if uid.contains('-') => format!("{nonce}{DASHED}{}", uid.replace('-', "")),
        _ => format!("{nonce}{PLAIN}{uid}"),
    };
    (split(&id)?.0 == uid).then_some(id)
}

/// The UID and the nonce.
pub(crate) fn split(id: &str) -> Option<(String, &str)> {
    let is_hex =
        |text: &str, len| text.len() == len && text.bytes().all(|it| it.is_ascii_hexdigit());
    if !is_hex(id, 64) {
        let (uid, nonce) = id.rsplit_once('-')?;
        return is_hex(nonce, SHORT_NONCE_LEN).then(|| (uid.into(), nonce));
    }
    let (nonce, rest) = id.split_at(NONCE_LEN);
    let uid = match rest.split_at(1) {
        (PLAIN, uid) => uid.into(),
        (DASHED, it) => [&it[..8], &it[8..12], &it[12..16], &it[16..20], &it[20..]].join("-"),
        _ => return None,
    };
    Some((uid, nonce))
}
