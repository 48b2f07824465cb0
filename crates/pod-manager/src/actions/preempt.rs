//! Makes room for a critical pod.

use podwright_core::{
    pod::{PodExt, priority},
    resources::Amounts,
};

use crate::{
    admission::preemption,
    context::{ActivePod, PodContext},
    plan::Disruption,
};

/// The pods that are to free what is `lacking`. They have been told, but have yet to stop.
pub(super) struct Preemption {
    leaving: Vec<ActivePod>,
    victims: Vec<ActivePod>,
}

impl Preemption {
    /// `None` if there are not enough pods of lower standing, and then none is touched.
    pub(super) fn begin(context: &PodContext, lacking: &Amounts) -> Option<Self> {
        let own = priority(&context.pod());
        let holders =
            context.node.state.active_pods.list().into_iter().filter(ActivePod::holds_share);
        let (leaving, mut others): (Vec<_>, Vec<_>) = holders.partition(ActivePod::is_disrupted);
        // A static pod without a class has no priority to compare.
        others.retain(|it| {
            let theirs = priority(&it.context.pod());
            !it.context.is_critical() || (theirs != 0 && theirs < own)
        });
        let pods = |all: &[ActivePod]| Vec::from_iter(all.iter().map(|it| it.context.pod()));
        let chosen = preemption::victims(lacking, &pods(&leaving), &pods(&others))?;
        let victims = Vec::from_iter(chosen.into_iter().map(|index| others[index].clone()));
        victims.iter().for_each(|victim| victim.disrupt(Disruption::preemption()));
        Some(Self { leaving, victims })
    }

    pub(super) async fn finish(self, context: &PodContext) {
        let (why, critical) = (Disruption::preemption().why, context.pod().describe());
        for ActivePod { context: victim, .. } in &self.victims {
            tracing::warn!(pod = ?victim.pod().describe(), ?critical, "preempting a pod");
            victim.warn(None, &why.reason, why.message.clone()).await;
        }
        for active_pod in self.victims.iter().chain(&self.leaving) {
            active_pod.share_freed().await;
        }
    }
}
