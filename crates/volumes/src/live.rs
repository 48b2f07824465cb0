//! A volume that another program mounts, in its own time.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use podwright_core::usage::FsUsage;
use podwright_host::Disk;
use tokio::sync::watch;

/// The work on such a volume. It goes on by itself, records its own events, and
/// [wakes](crate::VolumeHost::wake) its pod once the volume can be used.
#[async_trait]
pub(crate) trait Live: Send + Sync {
    /// `None` until the volume can be used.
    fn mounted(&self) -> watch::Receiver<Option<Mounted>>;

    /// The name of that program.
    fn driver(&self) -> Option<String>;

    /// Tells it of the pod's latest version.
    fn follow(&self, pod: &Arc<Pod>);

    /// Figures that are no older than `max_age`, or else the last ones.
    async fn measure(&self, max_age: Duration) -> Option<Figures>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mounted {
    pub(crate) selinux_relabel: bool,
}

/// What a volume holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Its file system.
    pub disk: Disk,
    /// What its files or, for a claim, all files there take.
    pub used: FsUsage,
    /// Whether its driver finds something wrong with it, if the driver tells.
    pub is_abnormal: Option<bool>,
}
