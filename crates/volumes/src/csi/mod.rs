//! The node's side of CSI: its drivers, and the life of their volumes.

mod api;
mod block;
mod credentials;
mod drivers;
mod expansion;
pub(crate) mod in_tree;
mod keeper;
pub(crate) mod layout;
mod mounting;
mod node;
mod operations;
pub(crate) mod publication;
mod recovery;
mod selinux;
pub(crate) mod source;
mod stats;
mod table;
mod unmounting;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt,
    path::Path,
    sync::{Arc, Mutex},
};

use futures_util::future::join_all;
use podwright_core::{metric::Metric, sync::lock};
use podwright_plugins::Registry;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub use self::{
    api::{Attachment, CsiApi, DriverSpec},
    drivers::{DriverInfo, DriverList},
    in_tree::MIGRATED_PLUGINS,
    layout::volume_mounted_at,
    selinux::SeLinuxMount,
    table::VolumesInUse,
};
use self::{
    drivers::Drivers,
    layout::{PLUGIN_DIR, Target},
    node::{BACKOFF, Node, blocking},
    publication::{Publication, Request},
};
use crate::{host::VolumeHost, live::Live};

/// A node's CSI drivers and their volumes. Clones share them.
#[derive(Clone)]
pub struct Csi {
    node: Arc<Node>,
    publications: Arc<Mutex<BTreeMap<Target, Arc<Publication>>>>,
}

impl Csi {
    /// For the node that has this name and root folder. Nothing happens until it is
    /// [`run`](Self::run), and [`register`](Self::register)ed.
    pub fn new(name: &str, root_dir: &Path, selinux: SeLinuxMount, api: Arc<dyn CsiApi>) -> Self {
        let (table, operations, ended) = Default::default();
        let node = Node {
            name: name.into(),
            plugin_dir: root_dir.join(PLUGIN_DIR),
            pods_dir: root_dir.join("pods"),
            selinux,
            drivers: Arc::new(Drivers::new(api.clone())),
            api,
            table,
            operations,
            started: Instant::now(),
            ended,
        };
        Self { node: Arc::new(node), publications: Arc::default() }
    }

    /// Has the registry pass CSI drivers on to this.
    pub fn register(&self, registry: Registry) -> Registry {
        registry.with(podwright_plugins::csi::KIND, self.node.drivers.clone())
    }

    /// The drivers that serve, for the CSINode.
    pub fn drivers(&self) -> watch::Receiver<DriverList> {
        self.node.drivers.list.subscribe()
    }

    /// The volumes that must not be detached. There must be one reader, which tells the Node.
    pub fn volumes_in_use(&self) -> VolumesInUse {
        self.node.table.in_use()
    }

    /// How long the work on volumes has taken: an [`operations_metric`](crate::operations_metric).
    pub fn operations(&self) -> &Metric {
        &self.node.operations.0
    }

    /// Finds the volumes that are on the node, and takes down those that belong to no pod's folder.
    /// Dropping the future ends all work, and leaves each volume as it is.
    pub async fn run(&self) -> Infallible {
        let (node, _ends_all) = (&self.node, self.node.ended.clone().drop_guard());
        let mut failures = 0_u32;
        let (found, has_unknown) = loop {
            let (plugin_dir, pods_dir) = (node.plugin_dir.clone(), node.pods_dir.clone());
            match blocking(move || recovery::scan(&plugin_dir, &pods_dir)).await {
                Ok(scanned) => break scanned,
                Err(error) => tracing::warn!("cannot tell which CSI volumes are mounted: {error}"),
            }
            failures = failures.saturating_add(1);
            sleep(BACKOFF.after(failures)).await;
        };
        node.table.restore(found);
        for (id, turn, users) in node.table.all() {
            for target in users.into_iter().filter(|it| it.is_block && !it.pod_dir.exists()) {
                let shared = node.clone();
                node.spawn(async move { unmounting::tear_down(&shared, &target, None).await });
            }
            if !has_unknown {
                unmounting::unstage_if_unused(node, id, turn);
            }
        }
        std::future::pending().await
    }

    /// Starts the work on a volume, unless the pod has it under another name already.
    pub(crate) fn publish(&self, request: Request) -> Arc<dyn Live> {
        let mut all = lock(&self.publications);
        let entry = all.entry(request.target.clone());
        entry.or_insert_with(|| Arc::new(Publication::start(&self.node, request))).clone()
    }

    /// The volumes that a pod has or wants.
    pub(crate) async fn targets(&self, pod_dir: &Path) -> Vec<Target> {
        self.node.table.scanned().await;
        let mut targets = self.node.table.users_in(pod_dir);
        targets.extend(lock(&self.publications).keys().filter(|it| it.pod_dir == pod_dir).cloned());
        targets
    }

    /// Takes volumes down, however long that takes. If this is dropped, the work goes on.
    pub(crate) async fn release(&self, targets: Vec<Target>, host: &Arc<dyn VolumeHost>) {
        let release = async |target: Target| {
            let found = || Arc::new(Publication::found(&self.node, target.clone(), host.clone()));
            let publication =
                lock(&self.publications).entry(target.clone()).or_insert_with(found).clone();
            publication.release().await;
            lock(&self.publications).remove(&target);
        };
        join_all(targets.into_iter().map(release)).await;
    }
}

impl fmt::Debug for Csi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Csi").field("plugin_dir", &self.node.plugin_dir).finish_non_exhaustive()
    }
}
