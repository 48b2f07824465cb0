//! A store's settings.

use std::{path::PathBuf, time::Duration};

/// Where a [`Store`](crate::Store) is, and how it pulls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The store's folder.
    pub root: PathBuf,
    /// Folders of containerd's `hosts.toml` files. By default `/etc/containerd/certs.d`.
    pub hosts_dirs: Vec<PathBuf>,
    /// Whether this process is root only in a user namespace. The layers are then for a mount with
    /// `userxattr`, and lack the owners, devices and attributes that cannot be made there.
    pub rootless: bool,
    /// The most bytes that one pull or import may unpack. By default 128 GiB.
    pub max_unpacked_size: u64,
    /// How long a registry may stay silent. By default a minute.
    pub stall_timeout: Duration,
}

impl Config {
    /// The defaults, for a store in `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            hosts_dirs: vec!["/etc/containerd/certs.d".into()],
            rootless: false,
            max_unpacked_size: 128 << 30,
            stall_timeout: Duration::from_secs(60),
        }
    }
}
