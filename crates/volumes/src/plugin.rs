//! What a kind of volume must be able to do.

use std::{
    any::Any,
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolumeSpec, Pod, Volume};
use podwright_core::{downward, sync::lock, usage::FsUsage};
use podwright_host::Disk;

use crate::{
    claim::Bound, csi::Csi, error::Error, host::VolumeHost, live::Live, mount::remove_mount_point,
    paths::volume_dir, token::Tokens,
};

/// One kind of volume. The defaults suit one that is mounted and whose data outlives the pod.
#[async_trait]
pub(crate) trait VolumePlugin: Sync {
    /// Its folder among a pod's volumes, such as `kubernetes.io~nfs`.
    fn folder(&self) -> &'static str;

    fn supports(&self, source: Source<'_>) -> bool;

    /// The fields of a pod that it honours, by the key of their object, from `volumes` down. In an
    /// object that no plugin lists, all are honoured.
    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// A field of the volume whose value it cannot honour, and that value.
    fn unsupported_value<'a>(&self, _volume: &'a Volume) -> Option<(&'static str, &'a str)> {
        None
    }

    fn ownership(&self) -> Ownership {
        Ownership::External
    }

    /// Whether it can give a volume as a raw block device.
    fn maps_devices(&self) -> bool {
        false
    }

    /// Another label of the Node that may stand for a key in the volume's affinity.
    fn topology_key(&self, _spec: &PersistentVolumeSpec, _key: &str) -> Option<&'static str> {
        None
    }

    /// Asks the cluster for all that the volume needs, and returns the work that sets it up. That
    /// work may be repeated, and must finish what a crash has cut short.
    async fn prepare(&self, spec: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error>;

    /// Takes up the work on a volume that an earlier agent has set up, if it needs any.
    fn resume(&self, _: &Ready, _: &Spec<'_>, _: Context<'_>) -> Option<Arc<dyn Live>> {
        None
    }

    /// Whether a folder that was found among a pod's volumes is one of this kind.
    fn recognizes(&self, dir: &Path) -> bool {
        dir.parent().is_some_and(|parent| parent.ends_with(self.folder()))
    }

    /// Blocks. What such a volume is, if a kubelet has set it up in a way that we could not.
    fn unsupported_on_disk(&self, _root_dir: &Path, _name: &str) -> Option<&'static str> {
        None
    }

    /// Blocks. The pod may be long gone, so it goes by the folder alone.
    fn tear_down(&self, dir: &Path) -> Result<(), Error> {
        remove_mount_point(dir)
    }

    /// Blocks. The volume's file system, and what of it the volume uses.
    fn measure(&self, dir: &Path) -> Option<(Disk, FsUsage)> {
        Disk::at(dir).map(|disk| (disk, disk.used()))
    }

    /// Whether it counts against the pod's limit of `ephemeral-storage`.
    fn is_ephemeral_storage(&self, _volume: &Volume) -> bool {
        false
    }
}

/// Blocking work, which runs in its pod's turn.
pub(crate) type SetUp = Box<dyn FnOnce(&Spec<'_>) -> Result<Ready, Error> + Send>;

/// What a plugin notes at one set-up for the next. It does not outlast the agent.
pub(crate) type Memo = Arc<dyn Any + Send + Sync>;

/// Where a volume's kind is written.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Inline(&'a Volume),
    Persistent(&'a PersistentVolumeSpec),
}

/// Whose a volume's data is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// The agent writes its files, under `..data`, and refreshes them at each sync.
    Agent,
    /// The pod writes it, and it goes with the pod.
    Pod,
    /// It outlives the pod. It is set up once, and the next agent takes it as it is.
    #[default]
    External,
}

/// One volume of one pod.
pub(crate) struct Spec<'a> {
    pub(crate) plugin: &'static dyn VolumePlugin,
    pub(crate) pod: &'a Pod,
    pub(crate) pod_dir: &'a Path,
    pub(crate) volume: &'a Volume,
    /// The volume's name in the pod or, for a claim, that of its persistent volume.
    pub(crate) name: &'a str,
}

impl Spec<'_> {
    pub(crate) fn dir(&self) -> PathBuf {
        volume_dir(self.pod_dir, self.plugin.folder(), self.name)
    }

    pub(crate) fn is_claimed_read_only(&self) -> bool {
        self.volume.persistent_volume_claim.as_ref().is_some_and(|it| it.read_only == Some(true))
    }

    /// The volume in its own folder, with nothing more to say about it.
    pub(crate) fn ready(&self) -> Ready {
        Ready {
            name: self.name.to_owned(),
            path: self.dir(),
            read_only: self.is_claimed_read_only(),
            ownership: self.plugin.ownership(),
            ..Ready::default()
        }
    }
}

/// What a plugin may draw on to prepare a volume.
pub(crate) struct Context<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) host: &'a dyn VolumeHost,
    pub(crate) tokens: &'a Tokens,
    pub(crate) fields: &'a Fields,
    pub(crate) memo: Option<Memo>,
    /// The objects behind a claim.
    pub(crate) bound: Option<&'a Bound>,
    /// For work that outlasts the sync.
    pub(crate) pod: &'a Arc<Pod>,
    pub(crate) host_handle: &'a Arc<dyn VolumeHost>,
    pub(crate) csi: Option<&'a Csi>,
}

/// The pod's fields, each worked out once in a sync: all its annotations may take 256 KiB.
#[derive(Default)]
pub(crate) struct Fields(Mutex<HashMap<String, Arc<str>>>);

impl Context<'_> {
    /// The value of a `fieldRef`.
    pub(crate) fn field(&self, path: &str, pod: &Pod) -> Result<Arc<str>, downward::Error> {
        let mut known = lock(&self.fields.0);
        if let Some(value) = known.get(path) {
            return Ok(Arc::clone(value));
        }
        let value = Arc::from(downward::field(path, pod, &[], &self.host.node_info())?);
        known.insert(path.to_owned(), Arc::clone(&value));
        Ok(value)
    }
}

/// A volume that containers can mount.
#[derive(Clone, Default)]
pub(crate) struct Ready {
    /// As in its [`Spec`].
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) read_only: bool,
    pub(crate) ownership: Ownership,
    pub(crate) selinux_relabel: bool,
    /// Whether a subPath serves on with its file when the key has gone.
    pub(crate) keeps_keys: bool,
    pub(crate) memo: Option<Memo>,
    /// Why it serves on with its old files, if it does.
    pub(crate) stale: Option<Error>,
    pub(crate) live: Option<Arc<dyn Live>>,
    /// Its `live` part has yet to mount it, so no container may have it.
    pub(crate) is_pending: bool,
}
