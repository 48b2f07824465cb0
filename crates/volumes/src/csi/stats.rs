//! A volume's figures and condition, as its driver gives them.

use std::time::Duration;

use podwright_core::text::printable;
use podwright_host::Capacity;
use podwright_plugins::csi::{GET_STATS, NodeGetVolumeStatsRequest, Rpc, Unit};

use super::{
    layout::Target,
    node::{Node, wire},
    table::Effect,
};
use crate::{host::VolumeHost, live::Figures};

/// The call has the volume's turn, so it must not keep the others waiting for long.
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn measure(
    node: &Node,
    target: &Target,
    host: &dyn VolumeHost,
) -> Option<Figures> {
    let (id, turn) = node.table.volume_of(target)?;
    let driver =
        node.drivers.registered.get(&id.driver).filter(|it| it.has(Rpc::GetVolumeStats))?;
    let state = turn.lock().await;
    state.publications.get(target).filter(|effect| **effect != Effect::None)?;
    let request = NodeGetVolumeStatsRequest {
        volume_id: id.handle,
        volume_path: wire(&target.publish_path(&node.plugin_dir)),
        ..Default::default()
    };
    let stats = driver.call(GET_STATS, &request, &[], TIME_LIMIT).await;
    drop(state);
    let stats = stats
        .inspect_err(|error| tracing::debug!(volume = target.name, "no figures: {error}"))
        .ok()?;

    let mut figures = Figures::default();
    for usage in stats.usage {
        let supply = Capacity { total: usage.total.max(0), free: usage.available.max(0) };
        let used = usage.used.try_into().unwrap_or(0);
        match usage.unit() {
            Unit::Bytes => (figures.disk.bytes, figures.used.bytes) = (supply, used),
            Unit::Inodes => (figures.disk.inodes, figures.used.inodes) = (supply, used),
            Unit::Unknown => {}
        }
    }
    if let Some(condition) = stats.volume_condition.filter(|_| driver.has(Rpc::VolumeCondition)) {
        figures.is_abnormal = Some(condition.abnormal);
        if condition.abnormal {
            let message =
                format!("Volume {}: {:.1024}", target.name, printable(&condition.message));
            host.warn("VolumeConditionAbnormal", message).await;
        }
    }
    Some(figures)
}
