//! One CSI volume as the cluster describes it, in whichever form it was written.

use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeSpec, Pod, SecretReference, Volume,
};
use podwright_core::{
    names::is_file_name,
    pod::{PodExt, items, text},
};
use podwright_plugins::csi::{AccessMode, BlockVolume, Mode, MountVolume, Rpc, VolumeCapability};

use super::{
    drivers::Driver,
    in_tree,
    layout::{VolumeId, sha256},
};
use crate::{claim::claim_name, error::Error};

const EXCLUSIVE: &str = "ReadWriteOncePod";

#[derive(Clone, Default)]
pub(crate) struct Source {
    /// That of its persistent volume or, if it has none, its name in the pod.
    pub(super) name: String,
    /// Its names in the pod, which may refer to one claim twice.
    pub(super) names_in_pod: Vec<String>,
    pub(super) csi: CSIPersistentVolumeSource,
    pub(super) access_modes: Vec<String>,
    pub(super) mount_options: Vec<String>,
    pub(super) claim: Option<String>,
    pub(crate) is_block: bool,
    pub(crate) read_only: bool,
    /// It lives and dies with the pod, and is neither attached nor staged.
    pub(super) is_ephemeral: bool,
    pub(super) is_migrated: bool,
}

impl Source {
    pub(crate) fn is_inline(volume: &Volume) -> bool {
        volume.csi.is_some() || in_tree::inline(volume, "").is_some()
    }

    pub(crate) fn is_persistent(spec: &PersistentVolumeSpec) -> bool {
        let volume = || PersistentVolume { spec: Some(spec.clone()), ..Default::default() };
        spec.csi.is_some() || in_tree::persistent(&volume()).is_some()
    }

    /// `bound` is the persistent volume of a claim.
    pub(crate) fn new(
        pod: &Pod,
        volume: &Volume,
        bound: Option<&PersistentVolume>,
    ) -> Result<Self, Error> {
        let source = match bound {
            Some(bound) => Self::of_claim(pod, volume, bound),
            None => Self::of_pod(pod, volume),
        };
        let source = source.ok_or_else(|| Error::invalid("it is no longer a CSI volume"))??;
        if !source.id().is_valid() || !is_file_name(&source.folder_name()) {
            let VolumeId { driver, handle } = source.id();
            return Err(Error::Invalid(format!("{driver:?} and {handle:?} name no CSI volume")));
        }
        Ok(source)
    }

    fn of_claim(
        pod: &Pod,
        volume: &Volume,
        bound: &PersistentVolume,
    ) -> Option<Result<Self, Error>> {
        let (spec, claim) = (bound.spec.as_ref()?, claim_name(pod, volume));
        let csi = spec.csi.clone().map(Ok).or_else(|| in_tree::persistent(bound))?;
        let uses = items(&pod.spec().volumes).iter().filter(|it| claim_name(pod, it) == claim);
        let is_read_only = |it: &Volume| {
            it.persistent_volume_claim.as_ref().is_some_and(|it| it.read_only == Some(true))
        };
        Some(csi.map(|csi| Self {
            name: text(&bound.metadata.name).into(),
            names_in_pod: uses.clone().map(|it| it.name.clone()).collect(),
            access_modes: in_tree::access_modes(spec),
            mount_options: items(&spec.mount_options).to_vec(),
            claim: claim.clone(),
            is_block: text(&spec.volume_mode) == "Block",
            // A CSI volume's own flag is for the attacher. That of an in-tree kind is for the node.
            read_only: (csi.read_only == Some(true) && spec.csi.is_none())
                || uses.clone().all(is_read_only),
            is_ephemeral: false,
            is_migrated: spec.csi.is_none(),
            csi,
        }))
    }

    fn of_pod(pod: &Pod, volume: &Volume) -> Option<Result<Self, Error>> {
        let common = |name, csi: CSIPersistentVolumeSource, mode: &str| Self {
            name,
            names_in_pod: vec![volume.name.clone()],
            access_modes: vec![mode.into()],
            read_only: csi.read_only == Some(true),
            csi,
            ..Self::default()
        };
        let Some(inline) = &volume.csi else {
            let migrated = in_tree::inline(volume, pod.namespace())?;
            return Some(
                migrated.map(|it| Self {
                    is_migrated: true,
                    ..common(it.name, it.csi, it.access_mode)
                }),
            );
        };
        let csi = CSIPersistentVolumeSource {
            driver: inline.driver.clone(),
            volume_handle: format!("csi-{}", sha256(&[pod.uid(), &volume.name])),
            fs_type: inline.fs_type.clone(),
            read_only: inline.read_only,
            volume_attributes: inline.volume_attributes.clone(),
            node_publish_secret_ref: inline.node_publish_secret_ref.as_ref().map(|it| {
                SecretReference {
                    name: Some(it.name.clone()),
                    namespace: Some(pod.namespace().into()),
                }
            }),
            ..Default::default()
        };
        Some(Ok(Self { is_ephemeral: true, ..common(volume.name.clone(), csi, "ReadWriteOnce") }))
    }

    pub(super) fn id(&self) -> VolumeId {
        VolumeId { driver: self.csi.driver.clone(), handle: self.csi.volume_handle.clone() }
    }

    pub(crate) fn folder_name(&self) -> String {
        self.name.replace('/', "~")
    }

    pub(super) fn lifecycle(&self) -> &'static str {
        if self.is_ephemeral { "Ephemeral" } else { "Persistent" }
    }

    pub(super) fn has_mode(&self, mode: &str) -> bool {
        self.access_modes.iter().any(|it| it == mode)
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.has_mode(EXCLUSIVE)
    }

    /// For a driver's metrics.
    pub(super) fn labels(&self) -> (&str, bool) {
        (&self.csi.driver, self.is_migrated)
    }

    /// How the volume is to be used. `mount` has what the pod adds for a file system.
    pub(super) fn capability(&self, driver: &Driver, mut mount: MountVolume) -> VolumeCapability {
        let counts_pods = driver.has(Rpc::SingleNodeMultiWriter);
        let mode = match self.access_modes.first().map_or("ReadWriteOnce", String::as_str) {
            "ReadWriteOnce" if counts_pods => Mode::SingleNodeMultiWriter,
            EXCLUSIVE if counts_pods => Mode::SingleNodeSingleWriter,
            "ReadWriteOnce" | EXCLUSIVE => Mode::SingleNodeWriter,
            "ReadOnlyMany" => Mode::MultiNodeReaderOnly,
            "ReadWriteMany" => Mode::MultiNodeMultiWriter,
            _ => Mode::Unknown,
        };
        mount.fs_type = text(&self.csi.fs_type).into();
        mount.mount_flags.splice(..0, self.mount_options.iter().cloned());
        VolumeCapability {
            block: self.is_block.then_some(BlockVolume {}),
            mount: (!self.is_block).then_some(mount),
            access_mode: Some(AccessMode { mode: mode.into() }),
        }
    }

    /// Whether the node gives the files to the pod's `fsGroup`, under a CSIDriver's `fsGroupPolicy`.
    pub(super) fn takes_fs_group(&self, policy: &str) -> bool {
        let is_local = self.has_mode("ReadWriteOnce") || self.is_exclusive();
        let applies = match policy {
            "File" => true,
            "None" => false,
            _ => is_local && !text(&self.csi.fs_type).is_empty(),
        };
        applies && !self.read_only && !self.is_block
    }
}
