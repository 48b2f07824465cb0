//! The health of a container's devices, in the words of the API.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ResourceHealth, ResourceStatus};

use crate::assigned::Assigned;

impl Assigned {
    /// A container's `allocatedResourcesStatus`, in a fixed order.
    pub fn health(&self) -> Vec<ResourceStatus> {
        // The API server refuses a status that has an ID twice under one name.
        let mut all = BTreeMap::<String, BTreeMap<String, (Option<bool>, &str)>>::new();
        let mut add = |name: String, id: &str, health: (Option<bool>, _)| {
            let shown = all.entry(name).or_default().entry(id.into()).or_insert(health);
            if severity(health.0) > severity(shown.0) {
                *shown = health;
            }
        };
        for device in &self.devices {
            add(device.resource.clone(), &device.id, (device.is_healthy, ""));
        }
        for it in &self.claimed {
            let full_name = || format!("{}/{}/{}", it.driver, it.pool, it.device);
            let id = it.cdi_names.first().cloned().unwrap_or_else(full_name);
            for reference in &it.references {
                add(format!("claim:{reference}"), &id, (it.is_healthy, &it.message));
            }
        }
        let status = |(name, devices): (String, BTreeMap<_, _>)| ResourceStatus {
            name,
            resources: Some(devices.into_iter().map(resource_health).collect()),
        };
        all.into_iter().map(status).collect()
    }

    /// Whether every device is known to be healthy or unhealthy.
    pub fn is_health_known(&self) -> bool {
        self.devices.iter().all(|it| it.is_healthy.is_some())
            && self.claimed.iter().all(|it| it.is_healthy.is_some())
    }
}

fn severity(is_healthy: Option<bool>) -> u8 {
    is_healthy.map_or(1, |is_healthy| if is_healthy { 0 } else { 2 })
}

fn resource_health((id, (is_healthy, message)): (String, (Option<bool>, &str))) -> ResourceHealth {
    let word = is_healthy.map_or("Unknown", |it| if it { "Healthy" } else { "Unhealthy" });
    health_with(id, Some(word.into()), message)
}

k8s_openapi::k8s_if_ge_1_36! {
    fn health_with(resource_id: String, health: Option<String>, message: &str) -> ResourceHealth {
        ResourceHealth { resource_id, health, message: (!message.is_empty()).then(|| message.into()) }
    }
}

k8s_openapi::k8s_if_le_1_35! {
    fn health_with(resource_id: String, health: Option<String>, _: &str) -> ResourceHealth {
        ResourceHealth { resource_id, health }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{AssignedDevice, ClaimedDevice};

    #[test]
    fn devices_of_both_kinds_are_named_as_by_the_kubelet_and_a_shared_id_shows_the_worst() {
        let claimed = |device: &str, cdi_names: &[&str], is_healthy| ClaimedDevice {
            driver: "d".into(),
            pool: "p".into(),
            device: device.into(),
            cdi_names: cdi_names.iter().map(|it| it.to_string()).collect(),
            references: vec!["gpu/big".into()],
            message: if is_healthy == Some(false) { "too hot" } else { "" }.into(),
            is_healthy,
            ..ClaimedDevice::default()
        };
        let (resource, id) = ("x.io/nic".into(), "0".into());
        let assigned = Assigned {
            devices: vec![AssignedDevice {
                resource,
                id,
                is_healthy: Some(true),
                ..Default::default()
            }],
            claimed: vec![
                claimed("a", &["x.io/gpu=common", "x.io/gpu=a"], Some(true)),
                claimed("b", &["x.io/gpu=common", "x.io/gpu=b"], Some(false)),
                claimed("c", &[], None),
            ],
            ..Assigned::default()
        };
        assert_eq!(
            json!(assigned.health()),
            json!([
                {"name": "claim:gpu/big", "resources": [
                    {"resourceID": "d/p/c", "health": "Unknown"},
                    {"resourceID": "x.io/gpu=common", "health": "Unhealthy", "message": "too hot"},
                ]},
                {"name": "x.io/nic", "resources": [{"resourceID": "0", "health": "Healthy"}]},
            ])
        );
        assert!(!assigned.is_health_known());
    }
}
