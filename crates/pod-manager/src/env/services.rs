//! The variables that tell a container where Services are.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{Pod, Service, ServiceSpec};
use podwright_core::pod::{PodExt, items, text};

/// The variables for the API server's Service and, unless the pod opts out, those of its namespace.
/// Of two with one name, the later wins.
pub(super) fn variables<'a>(
    pod: &Pod,
    services: &'a [Arc<Service>],
) -> impl Iterator<Item = (String, String)> + use<'a> {
    let links = pod.spec().enable_service_links != Some(false);
    let mut visible = BTreeMap::new();
    for service in services {
        let Some(spec) = &service.spec else { continue };
        if matches!(text(&spec.cluster_ip), "" | "None") {
            continue;
        }
        let (namespace, name) = (text(&service.metadata.namespace), text(&service.metadata.name));
        if links && namespace == pod.namespace() {
            visible.insert(name, spec);
        } else if (namespace, name) == ("default", "kubernetes") {
            visible.entry(name).or_insert(spec);
        }
    }
    visible.into_iter().flat_map(|(name, spec)| of_service(name, spec))
}

fn of_service(name: &str, spec: &ServiceSpec) -> Vec<(String, String)> {
    let mut vars = Vec::new();
    let prefix = shout(name);
    let mut set = |suffix: &str, value: &str| {
        vars.push((format!("{prefix}_{suffix}"), value.to_owned()));
    };
    let ip = text(&spec.cluster_ip);
    let host = if ip.contains(':') { &format!("[{ip}]") } else { ip };
    set("SERVICE_HOST", ip);
    for (index, port) in items(&spec.ports).iter().enumerate() {
        let number = port.port.to_string();
        let protocol = port.protocol.as_deref().unwrap_or("TCP").to_ascii_lowercase();
        let url = format!("{protocol}://{host}:{number}");
        if index == 0 {
            set("SERVICE_PORT", &number);
            set("PORT", &url);
        }
        if !text(&port.name).is_empty() {
            set(&format!("SERVICE_PORT_{}", shout(text(&port.name))), &number);
        }
        let link = format!("PORT_{number}_{}", shout(&protocol));
        set(&link, &url);
        set(&format!("{link}_PROTO"), &protocol);
        set(&format!("{link}_PORT"), &number);
        set(&format!("{link}_ADDR"), ip);
    }
    vars
}

fn shout(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
}
