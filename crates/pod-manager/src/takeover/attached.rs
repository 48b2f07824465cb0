//! The attached volumes that a kubelet has left mounted, and that must not be detached.

use std::{collections::BTreeSet, fs, io};

use podwright_volumes::csi::volume_mounted_at;

/// What the machine's mounts say of the entries of a Node's `volumesInUse`.
#[derive(Debug)]
pub struct MountedVolumes(Option<BTreeSet<String>>);

impl MountedVolumes {
    /// Looks at the mounts of the whole machine, whichever root folder the kubelet had.
    pub fn read() -> Self {
        Self::among(fs::read("/proc/self/mounts"))
    }

    /// Whether the volume of this unique name is mounted, or a mount of unknown origin could be it.
    pub fn may_include(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.contains(name))
    }

    fn among(mounts: io::Result<Vec<u8>>) -> Self {
        Self(mounts.ok().and_then(|mounts| {
            let mounts = String::from_utf8_lossy(&mounts);
            let points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
            points
                .filter(|point| is_attachable(point))
                .map(|it| volume_mounted_at(it.as_ref()))
                .collect()
        }))
    }
}

/// Each kind has a mount for the whole node, save a CSI driver that does not stage.
fn is_attachable(mount_point: &str) -> bool {
    mount_point.contains("/volumes/kubernetes.io~csi/")
        || (mount_point.contains("/plugins/kubernetes.io/")
            && !mount_point.contains("/plugins/kubernetes.io/local-volume/"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_is_free_only_if_no_mount_could_be_it() {
        let root = tempfile::tempdir().unwrap();
        let (staged, published) =
            ("plugins/kubernetes.io/csi/d/0f", "pods/u/volumes/kubernetes.io~csi/pv");
        let device = "plugins/kubernetes.io/csi/volumeDevices/disk/data";
        for (folder, handle) in [(staged, "a"), (published, "b"), (device, "a")] {
            let (folder, note) =
                (root.path().join(folder), json!({"driverName": "d", "volumeHandle": handle}));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("vol_data.json"), note.to_string()).unwrap();
        }
        let in_use = |point: &str| {
            let mounts = format!("a / ext4 rw\nb {}/{point} ext4 rw\n", root.path().display());
            let mounted = MountedVolumes::among(Ok(mounts.into()));
            ["a", "b"].map(|handle| mounted.may_include(&format!("kubernetes.io/csi/d^{handle}")))
        };
        assert_eq!(in_use("pods/u/volumes/kubernetes.io~secret/s"), [false, false]);
        assert_eq!(in_use(&format!("{staged}/globalmount")), [true, false]);
        assert_eq!(in_use(&format!("{published}/mount")), [false, true]);
        assert_eq!(in_use("plugins/kubernetes.io/csi/volumeDevices/publish/disk/u"), [true, false]);
        assert_eq!(in_use("plugins/kubernetes.io/csi/volumeDevices/pv/dev/u"), [true, true]);
        assert!(MountedVolumes::among(Err(io::ErrorKind::NotFound.into())).may_include("any"));
    }
}
