//! Which `NodeConfig` decides each setting on this node.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
};

use kube::core::SelectorExt;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::{setting::Setting, spec::Config};
use crate::lock;

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) node_labels: BTreeMap<String, String>,
    /// The last valid spec of each object, by name.
    pub(super) good: BTreeMap<String, Config>,
    /// The objects whose present spec is not valid.
    pub(super) invalid: BTreeSet<String>,
    /// The settings that do not come from the flags.
    pub(super) in_force: BTreeMap<Setting, Choice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Choice {
    pub(super) config: String,
    pub(super) value: String,
}

impl State {
    pub(super) fn choose(&self, setting: Setting) -> Option<(Choice, &Config)> {
        let selected = self.good.iter().filter(|(_, it)| it.nodes.matches(&self.node_labels));
        let offers = selected.filter_map(|(name, it)| Some((name, it, setting.show(it)?)));
        // Of equal ones, this takes the first.
        let (name, config, value) = offers.min_by_key(|(_, it, _)| Reverse(it.priority))?;
        Some((Choice { config: name.clone(), value }, config))
    }
}

#[derive(Debug)]
pub(super) struct Metrics(pub(super) Arc<Mutex<State>>);

impl Collector for Metrics {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let state = lock(&self.0);
        let help = "The NodeConfigs whose present spec is not valid.";
        page.encode_descriptor("node_configs_invalid", help, None, MetricType::Gauge)?
            .encode_gauge(&(state.invalid.len() as i64))?;
        let help = "A series for each setting that a NodeConfig decides.";
        let mut family =
            page.encode_descriptor("node_config_setting", help, None, MetricType::Gauge)?;
        for (setting, Choice { config, value }) in &state.in_force {
            let labels = [("setting", setting.name()), ("value", value), ("node_config", config)];
            family.encode_family(&labels)?.encode_gauge(&1_i64)?;
        }
        Ok(())
    }
}
