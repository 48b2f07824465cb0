//! The hash that the kubelet takes of its objects.

/// 32-bit FNV-1a.
pub fn fnv1a(bytes: impl IntoIterator<Item = u8>) -> u32 {
    let add = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.into_iter().fold(0x811c_9dc5, add)
}
