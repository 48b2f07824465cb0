//! Volumes that a CSI driver mounts.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::PersistentVolumeSpec;

use crate::{
    csi::{
        in_tree,
        layout::{self, Target},
        publication::{Request, Start},
        source,
    },
    error::Error,
    live::{Live, Mounted},
    paths::DEVICES,
    plugin::{Context, Ready, SetUp, Source, Spec, VolumePlugin},
};

pub(super) struct CsiPlugin;

#[async_trait]
impl VolumePlugin for CsiPlugin {
    fn folder(&self) -> &'static str {
        layout::FOLDER
    }

    fn supports(&self, source: Source<'_>) -> bool {
        match source {
            Source::Inline(volume) => source::Source::is_inline(volume),
            Source::Persistent(spec) => source::Source::is_persistent(spec),
        }
    }

    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        &[("volumes", in_tree::KINDS)]
    }

    fn maps_devices(&self) -> bool {
        true
    }

    fn topology_key(&self, spec: &PersistentVolumeSpec, key: &str) -> Option<&'static str> {
        in_tree::topology_key(spec, key)
    }

    async fn prepare(&self, spec: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error> {
        let source =
            source::Source::new(spec.pod, spec.volume, context.bound.map(|it| &it.volume))?;
        let (name, is_block) = (source.folder_name(), source.is_block);
        let target = Target { pod_dir: spec.pod_dir.into(), name: name.clone(), is_block };
        let (path, read_only) = (target.path(), source.read_only || spec.is_claimed_read_only());
        let start = Start::New(Box::new((source, context.bound.map(|it| it.claim.clone()))));
        let live = publish(target, start, spec, &context);
        let live = Some(live.ok_or_else(|| Error::invalid("this node serves no CSI drivers"))?);
        let ready = Ready { name, path, read_only, live, is_pending: true, ..spec.ready() };
        Ok(Box::new(|_: &Spec<'_>| Ok(ready)))
    }

    fn resume(
        &self,
        ready: &Ready,
        spec: &Spec<'_>,
        context: Context<'_>,
    ) -> Option<Arc<dyn Live>> {
        let is_block = ready.path.starts_with(spec.pod_dir.join(DEVICES));
        let target = Target { pod_dir: spec.pod_dir.into(), name: ready.name.clone(), is_block };
        let mounted = Mounted { selinux_relabel: ready.selinux_relabel };
        publish(target, Start::Adopted(mounted), spec, &context)
    }

    /// The driver has done its part by now, or else nothing may be deleted.
    fn tear_down(&self, dir: &Path) -> Result<(), Error> {
        layout::remove_unrecorded(dir)
    }
}

fn publish(
    target: Target,
    start: Start,
    spec: &Spec<'_>,
    context: &Context<'_>,
) -> Option<Arc<dyn Live>> {
    let (pod, volume, host) =
        (context.pod.clone(), spec.volume.clone(), context.host_handle.clone());
    Some(context.csi?.publish(Request { target, pod, volume, host, start }))
}
