//! Stops the pods of a machine that is about to go down.

use std::{collections::BTreeMap, fmt, time::Duration};

use futures_util::FutureExt;
use podwright_core::pod::priority;
use tokio::time::timeout;

use crate::{
    Report, Severity,
    context::{NodeContext, NodeState},
    plan::Disruption,
};

/// Tells a manager that its machine is shutting down. Cheap to clone.
#[derive(Clone)]
pub struct Shutdown(pub(crate) NodeState);

impl Shutdown {
    /// Rejects new pods from now on, and stops the others, those of the lowest priority first.
    ///
    /// Each entry of `periods` is the lowest priority of a group, and the most time that the group
    /// may take. Pods below the lowest group belong to it. Static pods run again with the next
    /// manager; the others have failed for good.
    pub async fn stop_pods(&self, periods: &BTreeMap<i32, Duration>) {
        self.0.shutting_down.send_replace(true);
        let mut state = self.state();
        tokio::select! {
            biased;
            _ = state.wait_for(|is_on| !is_on).map(drop) => {}
            () = self.stop_groups(periods) => {}
        }
    }

    async fn stop_groups(&self, periods: &BTreeMap<i32, Duration>) {
        let ceilings = periods.keys().skip(1).map(Some).chain([None]);
        for (period, ceiling) in periods.values().zip(ceilings) {
            // Those of earlier groups too, in case one was admitted at the last moment.
            let mut group = self.0.active_pods.list();
            group.retain(|it| ceiling.is_none_or(|above| priority(&it.context.pod()) < *above));
            group.iter().for_each(|active_pod| active_pod.disrupt(Disruption::shutdown(*period)));
            let all_left = async {
                for active_pod in &group {
                    active_pod.left().await;
                }
            };
            if timeout(*period, all_left).await.is_err() {
                tracing::warn!(
                    "some pods have not stopped within their {period:?} of the shutdown"
                );
            }
        }
    }

    /// Whether the machine is shutting down, and each change of that.
    pub fn state(&self) -> tokio::sync::watch::Receiver<bool> {
        self.0.shutting_down.subscribe()
    }

    /// Ends [`stop_pods`](Self::stop_pods), and admits pods again. Those that it had begun to stop
    /// run again, unless they have failed already or may never restart. Static pods always do.
    pub fn cancel(&self) {
        self.0.shutting_down.send_if_modified(std::mem::take);
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").finish_non_exhaustive()
    }
}

pub(crate) async fn announce(node: &NodeContext) {
    let (mut state, mut announced) = (node.state.shutting_down.subscribe(), false);
    while state.wait_for(|is_on| *is_on != announced).await.is_ok() {
        announced = !announced;
        let what = if announced { "event" } else { "cancellation" };
        node.report(Report::ShuttingDown(announced)).await;
        let message = format!("Shutdown manager detected shutdown {what}");
        node.event(Severity::Normal, "Shutdown", message).await;
    }
}
