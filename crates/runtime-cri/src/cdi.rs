//! Whether the runtime gives a container its CDI devices. CRI has no way to ask, and a runtime that
//! does not starts the container without them and says nothing.

use podwright_runtime::{Allocation, RuntimeError};
use serde_json::Value;

use crate::{client::Client, cri, features::Release};

pub(crate) async fn require(
    client: &Client,
    version: &cri::VersionResponse,
    allocation: &Allocation,
) -> Result<(), RuntimeError> {
    let Some(device) = first_needed(allocation) else { return Ok(()) };
    let mut config = Value::Null;
    if version.runtime_name == "containerd" {
        // Asked each time, since the cure is to restart it with another setting.
        config = client.settings().await?;
    }
    let Some(cure) = cure(version, &config) else { return Ok(()) };
    let runtime = &version.runtime_name;
    Err(RuntimeError::Failed(format!("{runtime} would leave out the CDI device {device}; {cure}")))
}

fn first_needed(allocation: &Allocation) -> Option<&String> {
    allocation.cdi_devices.iter().find(|name| !allocation.optional_cdi_devices.contains(name))
}

/// `None` unless the runtime is known to pass over CDI devices.
fn cure(version: &cri::VersionResponse, config: &Value) -> Option<&'static str> {
    if matches!(Release::of(version), Some(Release::Containerd(it)) if it < [1, 7]) {
        return Some("upgrade it to 1.7 or later");
    }
    let is_off = version.runtime_name == "containerd" && config["enableCDI"] == false;
    is_off.then_some("set enable_cdi = true in its config.toml")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_optional_name_needs_no_cdi_and_excuses_no_other() {
        let names = vec!["a.io/gpu=0".to_owned()];
        let mut allocation = Allocation {
            cdi_devices: names.clone(),
            optional_cdi_devices: names,
            ..Allocation::default()
        };
        assert_eq!(first_needed(&allocation), None);
        allocation.cdi_devices.push("a.io/nic=0".into());
        assert_eq!(first_needed(&allocation).unwrap(), "a.io/nic=0");
    }

    #[test]
    fn only_a_runtime_that_is_known_to_drop_devices_is_refused() {
        let (on, off) = (&json!({"enableCDI": true}), &json!({"enableCDI": false}));
        for (name, version, config, word) in [
            ("containerd", "1.6.20~ds1", &json!({}), Some("upgrade")),
            ("containerd", "v1.7.27", off, Some("set")),
            ("containerd", "v1.7.27-k3s1", on, None),
            ("containerd", "v2.3.4", off, Some("set")),
            ("containerd", "v3.0.0", &json!({}), None),
            ("containerd", "unknown", &Value::Null, None),
            ("cri-o", "1.34.0", &Value::Null, None),
        ] {
            let version =
                cri::VersionResponse { runtime_name: name.into(), runtime_version: version.into() };
            assert_eq!(cure(&version, config).and_then(|it| it.split(' ').next()), word);
        }
    }
}
