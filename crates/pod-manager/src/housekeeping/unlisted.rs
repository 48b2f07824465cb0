//! The pods that an earlier agent left running, while their source has yet to list them. They
//! have no worker, but go on writing logs.

use std::{collections::HashSet, sync::Arc};

use podwright_core::pod::PodExt;
use tokio::time::Instant;

use super::House;
use crate::runtime::Observed;

impl House {
    /// The runtime is called only while a source is overdue. What it cannot tell is left out.
    pub(super) async fn unlisted_pods(&self) -> Vec<Arc<Observed>> {
        let mut unlisted = self.unlisted.lock().await;
        let mut known = std::mem::take(&mut *unlisted);
        if *self.has_synced.borrow() || Instant::now() < self.sync_due_at {
            return Vec::new();
        }
        for pod in self.runtime.inventory().await.unwrap_or_default() {
            let live = HashSet::<_>::from_iter(&pod.live);
            let observed = match known.remove(&pod.uid).filter(|it| live == it.live().collect()) {
                Some(unchanged) => Ok(unchanged),
                None => self.runtime.observe(&pod.uid, &Observed::default()).await.map(Arc::new),
            };
            unlisted.extend(observed.ok().map(|observed| (pod.uid, observed)));
        }
        let listed = self.snapshots();
        let others =
            unlisted.iter().filter(|(uid, _)| listed.iter().all(|it| it.pod.uid() != *uid));
        others.map(|(_, observed)| observed.clone()).collect()
    }
}
