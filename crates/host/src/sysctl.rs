//! The kernel's values.

use std::fs;

use tracing::{info, warn};

use crate::pseudo_file::first_of;

/// The sysctls that the kubelet wants, with their values.
pub const KERNEL_DEFAULTS: [(&str, &str); 6] = [
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
];

/// Empty if it cannot be read.
pub(crate) fn get(name: &str) -> String {
    first_of(&[&format!("/proc/sys/{}", name.replace('.', "/"))])
}

/// Sets one in the calling thread's namespaces. In its dotted name, a slash stands for a dot.
pub fn set(name: &str, value: &str) -> std::io::Result<()> {
    let parts = Vec::from_iter(name.split('.').map(|part| part.replace('/', ".")));
    if parts.iter().any(|part| part == "..") {
        return Err(std::io::ErrorKind::InvalidFilename.into());
    }
    fs::write(format!("/proc/sys/{}", parts.join("/")), value)
}

/// Sets [`KERNEL_DEFAULTS`] for the whole machine. A failure is only logged.
pub fn set_defaults() {
    for (name, wanted) in KERNEL_DEFAULTS {
        let found = get(name);
        if found != wanted {
            match set(name, wanted) {
                Ok(()) => info!("changed {name} from {found} to {wanted}"),
                Err(error) => warn!("cannot set {name} to {wanted}: {error}"),
            }
        }
    }
}
