//! One task for each volume of each pod, from the wait for its attach to its unmount.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Volume};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{keeper::Keeper, layout::Target, node::Node, source::Source, stats, unmounting};
use crate::{
    host::VolumeHost,
    live::{Figures, Live, Mounted},
};

/// What a task starts from.
pub(crate) struct Request {
    pub(crate) target: Target,
    pub(crate) pod: Arc<Pod>,
    pub(crate) volume: Volume,
    pub(crate) host: Arc<dyn VolumeHost>,
    pub(crate) start: Start,
}

pub(crate) enum Start {
    /// With the claim, if it has one.
    New(Box<(Source, Option<PersistentVolumeClaim>)>),
    /// An earlier agent has mounted it.
    Adopted(Mounted),
}

/// When the driver was last asked, and what it said.
type Reading = (Instant, Option<Figures>);

/// The handle on a task.
pub(super) struct Publication {
    node: Arc<Node>,
    target: Target,
    host: Arc<dyn VolumeHost>,
    pod: watch::Sender<Arc<Pod>>,
    mounted: watch::Receiver<Option<Mounted>>,
    figures: Arc<Mutex<Option<Reading>>>,
    stop: CancellationToken,
    /// Fires when the task has ended, however it did.
    ended: CancellationToken,
}

impl Publication {
    pub(super) fn start(node: &Arc<Node>, request: Request) -> Self {
        let Request { target, pod, volume, host, start } = request;
        let (fresh, mounted) = match start {
            Start::New(fresh) => (Some(*fresh), None),
            Start::Adopted(mounted) => (None, Some(mounted)),
        };
        let (report, mounted) = watch::channel(mounted);
        let this = Self { pod: watch::Sender::new(pod), mounted, ..Self::idle(node, target, host) };
        let task = Keeper {
            node: node.clone(),
            target: this.target.clone(),
            host: this.host.clone(),
            pod: this.pod.subscribe(),
            volume,
            mounted: report,
            stop: this.stop.clone(),
            spec: None,
            tokens: Default::default(),
        };
        this.spawn(task.keep(fresh));
        this
    }

    /// For a volume that was found on disk, and is only to be taken down.
    pub(super) fn found(node: &Arc<Node>, target: Target, host: Arc<dyn VolumeHost>) -> Self {
        let this = Self::idle(node, target, host);
        this.spawn(async {});
        this
    }

    fn idle(node: &Arc<Node>, target: Target, host: Arc<dyn VolumeHost>) -> Self {
        let (pod, figures, stop, ended) = Default::default();
        let mounted = watch::channel(None).1;
        Self { node: node.clone(), target, host, pod, mounted, figures, stop, ended }
    }

    fn spawn(&self, keep: impl Future<Output = ()> + Send + 'static) {
        let (node, target, host) = (self.node.clone(), self.target.clone(), self.host.clone());
        let ended = self.ended.clone().drop_guard();
        self.node.spawn(async move {
            let _ended = ended;
            node.table.scanned().await;
            keep.await;
            Box::pin(unmounting::tear_down(&node, &target, Some(&*host))).await;
        });
    }

    /// Has the volume taken down, and waits until it is.
    pub(super) async fn release(&self) {
        self.stop.cancel();
        self.ended.cancelled().await;
    }
}

#[async_trait]
impl Live for Publication {
    fn mounted(&self) -> watch::Receiver<Option<Mounted>> {
        self.mounted.clone()
    }

    fn driver(&self) -> Option<String> {
        Some(self.node.table.volume_of(&self.target)?.0.driver)
    }

    /// As under the kubelet, annotating a pod has its claims looked at and its volumes republished.
    fn follow(&self, pod: &Arc<Pod>) {
        self.pod.send_if_modified(|last| {
            std::mem::replace(last, pod.clone()).metadata.annotations != pod.metadata.annotations
        });
    }

    async fn measure(&self, max_age: Duration) -> Option<Figures> {
        let mut kept = self.figures.clone().lock_owned().await;
        if let Some((_, figures)) = kept.filter(|(time, _)| time.elapsed() < max_age) {
            return figures;
        }
        // In a task, so that a caller who gives up neither cuts the call short nor piles up more.
        let (node, target, host) = (self.node.clone(), self.target.clone(), self.host.clone());
        self.node.spawn(async move {
            let figures = stats::measure(&node, &target, &*host).await;
            *kept = Some((Instant::now(), figures));
        });
        self.figures.lock().await.and_then(|(_, figures)| figures)
    }
}
