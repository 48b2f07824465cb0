//! What the end-to-end tests share. A test begins with [`Lab::shared`] or [`Lab::exclusive`].

mod command;
mod csi;
mod host;
mod lab;
mod namespace;
mod objects;
mod wait;

pub(crate) use command::{kill, output_of, stdout_of, try_kill, try_output_of};
pub(crate) use csi::{CsiCall, CsiDriver};
pub(crate) use host::*;
pub(crate) use lab::{ExclusiveLab, Lab};
pub(crate) use namespace::Namespace;
pub(crate) use objects::*;
pub(crate) use wait::{DEADLINE, wait_for, wait_until, wait_within};

/// The `podwright` binary that was built with these tests.
pub(crate) const PODWRIGHT: &str = env!("CARGO_BIN_EXE_podwright");
pub(crate) const LAB_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/lab");
/// The lab's one node.
pub(crate) const NODE: &str = "lab-node";
pub(crate) const NODE_IP: &str = "10.200.0.1";
pub(crate) const BUSYBOX: &str = "127.0.0.1:5000/busybox:1";
/// Runs until it gets SIGTERM, and then exits at once.
pub(crate) const PAUSE: &str = "127.0.0.1:5000/pause:1";
pub(crate) const CONTAINERD: &str = "unix:///run/containerd/containerd.sock";

/// The lab's device plugin, which is built beside [`PODWRIGHT`].
pub(crate) fn device_plugin() -> std::path::PathBuf {
    std::path::Path::new(PODWRIGHT).with_file_name("lab-device-plugin")
}
