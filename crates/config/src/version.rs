//! The version of Kubernetes that podwright gives as its own.

/// What the Node reports. Tools parse it as a Kubernetes version, so ours is build metadata.
pub const KUBELET_VERSION: &str = concat!("v1.34.0+podwright.", env!("CARGO_PKG_VERSION"));

/// Kubernetes names architectures as Go does.
pub(crate) fn go_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        "powerpc64" => "ppc64",
        same => same,
    }
}
