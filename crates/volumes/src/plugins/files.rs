//! What the kinds share whose files the agent writes. They differ only in their [`Content`].

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Volume;
use podwright_core::{pod::PodExt, usage::FsUsage};
use podwright_host::Disk;

use super::{
    content::{Content, Inputs},
    empty_dir::{self, EmptyDir, Medium},
};
use crate::{
    atomic,
    error::Error,
    plugin::{Context, Memo, Ownership, Ready, SetUp, Source, Spec, VolumePlugin},
    pod::fs_group,
    visible::{self, DATA},
};

#[derive(Clone, Copy)]
pub(super) struct Files {
    pub(super) folder: &'static str,
    pub(super) fields: &'static [(&'static str, &'static str)],
    /// Whether it is kept off the disk, where the node can mount a tmpfs.
    pub(super) in_memory: bool,
    /// `None` for a volume of another kind.
    pub(super) content: fn(&Volume) -> Option<Content<'_>>,
}

#[async_trait]
impl VolumePlugin for Files {
    fn folder(&self) -> &'static str {
        self.folder
    }

    fn supports(&self, source: Source<'_>) -> bool {
        matches!(source, Source::Inline(volume) if (self.content)(volume).is_some())
    }

    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        self.fields
    }

    fn ownership(&self) -> Ownership {
        Ownership::Agent
    }

    async fn prepare(&self, spec: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error> {
        let medium = match self.in_memory && context.host.can_mount() {
            true => Medium::memory(None, spec.pod, context.host),
            false => Medium::Disk,
        };
        let inputs = self.content(spec)?.read(spec, &context).await;
        let (files, before) = (*self, context.memo);
        Ok(Box::new(move |spec: &Spec<'_>| files.set_up(spec, medium, &inputs, before)))
    }

    fn tear_down(&self, dir: &Path) -> Result<(), Error> {
        EmptyDir.tear_down(dir)
    }

    fn measure(&self, dir: &Path) -> Option<(Disk, FsUsage)> {
        EmptyDir.measure(dir)
    }

    fn is_ephemeral_storage(&self, _: &Volume) -> bool {
        !self.in_memory
    }
}

impl Files {
    fn content<'a>(&self, spec: &Spec<'a>) -> Result<Content<'a>, Error> {
        (self.content)(spec.volume).ok_or_else(|| Error::invalid("the volume has no files"))
    }

    /// `before` is the fingerprint of what the volume was last written from.
    fn set_up(
        &self,
        spec: &Spec<'_>,
        medium: Medium,
        inputs: &Inputs,
        before: Option<Memo>,
    ) -> Result<Ready, Error> {
        let (content, dir, now) = (self.content(spec)?, spec.dir(), inputs.fingerprint());
        let has_files = dir.join(DATA).exists();
        let write = || {
            let payload = content.payload(inputs, spec.pod)?;
            // To the kubelet, a volume of files wraps an emptyDir.
            empty_dir::set_up(spec, &format!("wrapped_{}", spec.name), medium)?;
            atomic::write(&dir, &payload, fs_group(spec.pod))
        };
        let before = before.as_ref().and_then(|memo| memo.downcast_ref());
        let is_current = has_files && now.is_some() && now.as_ref() == before;
        let (memo, stale) = match if is_current { Ok(()) } else { write() } {
            Ok(()) => (now.map(|now| Arc::new(now) as Memo), None),
            Err(error) if has_files => {
                let stale = worth_telling(error, spec);
                // An earlier agent may have ended halfway through an update.
                visible::publish(&dir)?;
                (None, stale)
            }
            Err(error) => return Err(error),
        };
        let (keeps_keys, ready) = (content.is_required(), spec.ready());
        Ok(Ready { read_only: true, selinux_relabel: true, keeps_keys, memo, stale, ..ready })
    }
}

/// Why containers restart on the files that they had, unless the cluster is merely away.
fn worth_telling(error: Error, spec: &Spec<'_>) -> Option<Error> {
    let is_unanswered = |error: &Error| matches!(error, Error::Unanswered(_));
    let is_away = match &error {
        Error::Sources(all) => all.iter().all(is_unanswered),
        only => is_unanswered(only),
    };
    if !is_away {
        return Some(error.during("SetUp", spec.name));
    }
    let (pod, dir, error) = (spec.pod.describe(), spec.dir(), error.to_string());
    tracing::debug!(pod, ?dir, error, "keeping a volume's old files");
    None
}
