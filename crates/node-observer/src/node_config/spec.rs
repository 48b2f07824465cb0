//! The `spec` of a `NodeConfig`. The doc comments of its fields are the CRD's descriptions.

use std::{num::NonZeroUsize, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;
use tracing::Level;

use crate::{FieldError, labels, settings};

/// Which nodes to configure, and how. A setting that is left out comes from the next NodeConfig
/// that selects the node, and last from the observer's flags.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    /// The nodes, by their labels. An empty or missing selector matches all.
    #[serde(default)]
    #[cfg_attr(test, schemars(schema_with = "crate::crds::label_selector"))]
    node_selector: Option<LabelSelector>,
    /// The highest priority wins, and of equal ones the first name. The default is 0.
    priority: Option<i32>,
    /// How much to log.
    log_level: Option<LogLevel>,
    /// While true, no hook starts, and their events are queued.
    hooks_paused: Option<bool>,
    /// How long one run of a hook may take, from 100ms to 24h, as in 90s or 5m.
    hook_timeout: Option<String>,
    /// How many of the markers' probes may run at once on a node.
    #[cfg_attr(test, schemars(range(min = 1, max = settings::MOST_PROBES)))]
    probe_concurrency: Option<i64>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// A valid spec.
#[derive(Debug)]
pub(super) struct Config {
    pub(super) nodes: Selector,
    pub(super) priority: i32,
    pub(super) log_level: Option<Level>,
    pub(super) hooks_paused: Option<bool>,
    pub(super) hook_timeout: Option<Duration>,
    pub(super) probe_concurrency: Option<NonZeroUsize>,
}

impl Config {
    pub(super) fn new(spec: &Value) -> Result<Self, FieldError> {
        let spec = Spec::deserialize(spec).map_err(|error| FieldError::new("spec", error))?;
        let hook_timeout = spec.hook_timeout.as_deref().map(settings::hook_timeout);
        let probes = spec.probe_concurrency.map(settings::check_probe_concurrency);
        Ok(Self {
            nodes: labels::selector("spec.nodeSelector", spec.node_selector.unwrap_or_default())?,
            priority: spec.priority.unwrap_or(0),
            log_level: spec.log_level.map(|level| match level {
                LogLevel::Error => Level::ERROR,
                LogLevel::Warn => Level::WARN,
                LogLevel::Info => Level::INFO,
                LogLevel::Debug => Level::DEBUG,
                LogLevel::Trace => Level::TRACE,
            }),
            hooks_paused: spec.hooks_paused,
            hook_timeout: hook_timeout
                .transpose()
                .map_err(|error| FieldError::new("spec.hookTimeout", error))?,
            probe_concurrency: probes
                .transpose()
                .map_err(|error| FieldError::new("spec.probeConcurrency", error))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::crds::{self, Names};

    #[test]
    fn the_crd_is_that_of_these_types() {
        let names = Names {
            kind: "NodeConfig",
            plural: "nodeconfigs",
            namespaced: false,
            description: "Changes the settings of `podwright observe` on some nodes, with no restart.",
        };
        let columns = [
            ["Priority", "integer", ".spec.priority"],
            ["Log level", "string", ".spec.logLevel"],
            ["Hooks paused", "boolean", ".spec.hooksPaused"],
        ];
        let crd = crds::make::<Spec>("podwright.io", &names, &columns);
        crds::compare("deploy/base/crds/nodeconfigs.yaml", crd);
    }

    #[test]
    fn each_mistake_is_named() {
        let expression = |it| json!({"nodeSelector": {"matchExpressions": [it]}});
        for (spec, expected) in [
            (json!(null), "spec: invalid type: null"),
            (json!({"hookTimeOut": "1s"}), "spec: unknown field `hookTimeOut`"),
            (json!({"logLevel": "loud"}), "spec: unknown variant `loud`, expected one of `error`"),
            (json!({"hookTimeout": "30"}), "spec.hookTimeout: \"30\" is not a duration"),
            (json!({"hookTimeout": "-1s"}), "spec.hookTimeout: \"-1s\" is not a duration"),
            (json!({"hookTimeout": format!("{}h", "9".repeat(400))}), "spec.hookTimeout: \"999"),
            (json!({"hookTimeout": "0s"}), "spec.hookTimeout: 0ns is not from 100ms to 24h"),
            (json!({"hookTimeout": "25h"}), "spec.hookTimeout: 90000s is not from"),
            (json!({"probeConcurrency": 0}), "spec.probeConcurrency: 0 is not from 1 to 1024"),
            (json!({"probeConcurrency": -1}), "spec.probeConcurrency: -1 is not from"),
            (json!({"probeConcurrency": 1025}), "spec.probeConcurrency: 1025 is not from"),
            (json!({"nodeSelector": {"matchLabels": {"a": "b c"}}}), "matchLabels: the value of a"),
            (expression(json!({"key": "a", "operator": "Is"})), "[0].operator: must be In,"),
            (expression(json!({"key": "A/b", "operator": "Exists"})), "[0].key: the prefix of"),
            (
                expression(json!({"key": "a", "operator": "NotIn", "values": []})),
                "NotIn needs some",
            ),
        ] {
            let message = Config::new(&spec).err().unwrap().to_string();
            assert!(message.contains(expected), "{spec}: {message}");
        }
    }
}
