//! A copy on disk of the node's pods and all that they need, for a start without the API server.

mod cluster;
mod copying;
mod need;
mod saved;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use pod_manager::Cluster;
use pod_source::{Op, PodEntry, PodUpdate, Removal, Source};
use podwright_core::{file::found, pod::PodExt};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::{info, warn};

use self::{cluster::Fallback, copying::Copying, saved::Saved, store::Store};

/// The API server's chance to speak first, so that a pod which has moved is not started in vain.
const HEAD_START: Duration = Duration::from_secs(10);

/// Stands between a pod source and a pod manager. It keeps the API server's pods on disk with the
/// objects that they refer to, **Secrets and tokens included**, and restores them if the API server
/// has not listed the pods within ten seconds.
pub struct OfflineCopy {
    cluster: Arc<Fallback>,
    /// Until they are restored, or the API server has answered.
    saved: Option<Saved>,
    /// The pods of the copy, by UID.
    pods: BTreeMap<String, PodEntry>,
    /// The UIDs that the manager has from us, and not yet from the API server.
    restored: BTreeSet<String>,
    /// From the first list on. Before that, nothing on disk is changed.
    copying: Option<Copying>,
    shutting_down: watch::Receiver<bool>,
}

impl OfflineCopy {
    /// Reads the copy in `folder`, which is for it alone and need not exist. A damaged file is set
    /// aside with a warning. `cluster` is the real one.
    ///
    /// # Errors
    /// If a file was written by a later release.
    pub fn open(
        folder: impl Into<PathBuf>,
        node_name: &str,
        cluster: Arc<dyn Cluster>,
    ) -> io::Result<Self> {
        let mut saved = Saved::default();
        let store = Store::open(folder.into(), &mut |name, file| saved.add(name, file))?;
        let mut pods = std::mem::take(&mut saved.pods);
        // The disk may have been cloned from another node's.
        pods.retain(|_, pod| pod.spec().node_name.as_deref() == Some(node_name));
        let cluster = Arc::new(Fallback::new(cluster, store));
        let (restored, shutting_down) = (BTreeSet::new(), watch::channel(false).1);
        Ok(Self { cluster, saved: Some(saved), pods, restored, copying: None, shutting_down })
    }

    /// Keeps the pods as they are while the machine is shutting down, as told by
    /// [`Shutdown::state`](pod_manager::Shutdown::state). The shutdown fails them, and their
    /// controllers delete them, but they are what the next boot is to restore.
    #[must_use]
    pub fn with_shutdown(self, shutting_down: watch::Receiver<bool>) -> Self {
        Self { shutting_down, ..self }
    }

    /// Deletes the copy in `folder`, and tells whether there was one.
    ///
    /// # Errors
    /// If some of it is left.
    pub fn discard(folder: &Path) -> io::Result<bool> {
        Ok(found(fs::remove_dir_all(folder))?.is_some())
    }

    /// The cluster to give to the manager. It answers from the copy while that is in force.
    pub fn cluster(&self) -> Arc<dyn Cluster> {
        self.cluster.clone()
    }

    /// Passes updates on until either channel closes. Restored pods come in an ADD that is marked
    /// as such; those that the first real list lacks are removed just before it.
    pub async fn run(
        mut self,
        mut source: mpsc::Receiver<PodUpdate>,
        manager: mpsc::Sender<PodUpdate>,
    ) {
        let cluster = self.cluster.clone();
        let pass_on = async {
            let mut head_start = std::pin::pin!(sleep(HEAD_START));
            loop {
                let updates = tokio::select! {
                    biased;
                    update = source.recv() => match update {
                        Some(update) => [self.follow(&update), Some(update)],
                        None => return,
                    },
                    () = &mut head_start, if self.saved.is_some() => [self.restore(), None],
                    Ok(()) = self.shutting_down.changed() => {
                        self.save(true, &Vec::from_iter(self.pods.values().cloned()));
                        continue;
                    }
                };
                for update in updates.into_iter().flatten() {
                    if manager.send(update).await.is_err() {
                        return;
                    }
                }
            }
        };
        tokio::select! {
            () = pass_on => {}
            () = cluster.store.write_for_ever() => {}
        }
    }

    fn restore(&mut self) -> Option<PodUpdate> {
        let saved = self.saved.take().filter(|_| !self.pods.is_empty())?;
        warn!(
            "the API server has not listed this node's pods, so the last known ones ({}) are \
             restored; some may have moved since",
            self.pods.len()
        );
        self.cluster.answer_from(saved);
        self.restored = self.pods.keys().cloned().collect();
        let mut update = PodUpdate::new(Op::Add, Source::Api, self.pods.values().cloned());
        update.is_restored = true;
        Some(update)
    }

    /// Takes an update into the copy. Returns the REMOVE of restored pods that it shows to be gone.
    fn follow(&mut self, update: &PodUpdate) -> Option<PodUpdate> {
        if update.source != Source::Api {
            return None;
        }
        let is_first = self.copying.is_none();
        let is_unreadable = |uid: &str| update.unreadable.iter().any(|pod| pod.uid == uid);
        let is_named = |uid: &str| update.pods.iter().any(|pod| pod.uid() == uid);
        let has_gone = |uid: &String, _: &mut PodEntry| match update.op {
            Op::Remove => is_unreadable(uid),
            _ => is_first && !is_named(uid) && !is_unreadable(uid),
        };
        let mut gone: Vec<_> = self.pods.extract_if(.., has_gone).map(|(_, pod)| pod).collect();
        let mut needs_differ = is_first || !gone.is_empty();
        for pod in &update.pods {
            self.restored.remove(pod.uid());
            if update.op != Op::Remove && need::is_kept(pod) {
                let is_new = self.pods.insert(pod.uid().into(), pod.clone()).is_none();
                needs_differ |= is_new || pod.changes.spec || pod.changes.deletion;
            } else {
                needs_differ |= self.pods.remove(pod.uid()).is_some();
            }
        }

        self.saved = None;
        if is_first && self.cluster.go_online() {
            info!("the API server has listed this node's pods; {} restored ones go", gone.len());
        }
        self.copying.get_or_insert_default();
        self.save(needs_differ, &update.pods);

        gone.retain(|pod| self.restored.remove(pod.uid()));
        gone.iter_mut().for_each(|pod| pod.removal = Some(Removal::Missed));
        (!gone.is_empty()).then(|| PodUpdate::new(Op::Remove, Source::Api, gone))
    }

    fn save(&mut self, needs_differ: bool, changed: &[PodEntry]) {
        let Some(copying) = self.copying.as_mut().filter(|_| !*self.shutting_down.borrow()) else {
            return;
        };
        if needs_differ {
            copying.adjust(&self.pods, &self.cluster);
        }
        changed.iter().for_each(|pod| self.cluster.store.put_pod(pod));
    }
}

impl fmt::Debug for OfflineCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OfflineCopy").field("pods", &self.pods.len()).finish_non_exhaustive()
    }
}
