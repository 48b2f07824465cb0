//! What would keep the runtime from running containers. It only reads, and blocks.

use std::{fs, path::Path};

use rustix::thread::{CapabilitySet, capabilities};

use crate::{Config, cni::Network, rootless};

/// The first with `openat2`, `mount_setattr`, and overlays that are volatile or made without root.
const OLDEST_KERNEL: [u32; 2] = [5, 12];
/// The first that can map the users of a tmpfs, which a pod with a user namespace needs.
pub(crate) const MAPS_TMPFS: [u32; 2] = [6, 3];
/// By their magic numbers.
const NO_UPPER_LAYERS: [(u32, &str); 3] =
    [(0x794c_7630, "overlayfs"), (0x6969, "NFS"), (0x6573_5546, "FUSE")];

/// What some pods will lack with these settings. Each line names its cure.
pub fn limitations(config: &Config) -> Vec<String> {
    let lack = if config.is_rootless() {
        let what = "containers can run only as their root, and cannot change user";
        (!rootless::has_group(1)).then(|| format!("{what}; {}", rootless::MORE_IDS))
    } else {
        let error = Network::load(&config.cni_conf_dir, &config.cni_bin_dirs).err();
        error.map(|error| format!("{error}; until then, only pods with hostNetwork start"))
    };
    Vec::from_iter(lack)
}

/// Why no container could run. Each line names its cure.
pub(crate) fn of_machine(config: &Config) -> Vec<String> {
    let mut problems = Vec::new();
    let release = kernel_release();
    if !kernel_is_at_least(OLDEST_KERNEL) {
        problems.push(format!("Linux {release} is too old; upgrade it to 5.12, or use containerd"));
    }
    // The kernel loads the module on first use.
    let is_listed = |path: &str, word| fs::read_to_string(path).is_ok_and(|it| it.contains(word));
    if !is_listed("/proc/filesystems", "\toverlay\n")
        && !is_listed(&format!("/lib/modules/{release}/modules.dep"), "/overlay.ko")
    {
        problems.push("the kernel has no overlayfs; run `modprobe overlay`".into());
    }
    let nearest = config.state_dir.ancestors().find(|it| it.exists()).unwrap_or(Path::new("/"));
    let magic = rustix::fs::statfs(nearest).map(|it| it.f_type as u32);
    if let Some((_, name)) = NO_UPPER_LAYERS.iter().find(|(number, _)| magic == Ok(*number)) {
        let path = nearest.display();
        problems.push(format!("{path} is on {name}, which cannot hold layers; change --root-dir"));
    }
    let can_mount =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_ADMIN));
    if !config.is_rootless() && !can_mount {
        problems
            .push("mounting images takes CAP_SYS_ADMIN; give it, or run as another user".into());
    }
    problems
}

fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub(crate) fn kernel_is_at_least(version: [u32; 2]) -> bool {
    let release = kernel_release();
    let numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    Vec::<u32>::from_iter(numbers.take(2))[..] >= version[..]
}
