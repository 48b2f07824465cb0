//! Decodes objects into no more than a node needs of them.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{ConfigMap, Node, Secret, Service, ServicePort, ServiceSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;
use serde_json::{Result, from_str};

/// All of it, since its status is compared with what it should be.
pub(crate) fn node(json: &str) -> Result<Node> {
    from_str(json)
}

// `kubectl apply` keeps a second copy of the data in an annotation.
pub(crate) fn config_map(json: &str) -> Result<ConfigMap> {
    let mut config_map: ConfigMap = from_str(json)?;
    config_map.metadata.annotations = None;
    Ok(config_map)
}

pub(crate) fn secret(json: &str) -> Result<Secret> {
    let mut secret: Secret = from_str(json)?;
    secret.metadata.annotations = None;
    Ok(secret)
}

/// What a pod's environment says of a Service, which is nothing if it has no cluster IP.
pub(crate) fn service(json: &str) -> Result<Option<Arc<Service>>> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Name,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Name {
        namespace: Option<String>,
        name: Option<String>,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(rename = "clusterIP")]
        cluster_ip: Option<String>,
        ports: Option<Vec<ServicePort>>,
    }

    let Object { metadata: Name { namespace, name }, spec: Spec { cluster_ip, mut ports } } =
        from_str(json)?;
    if matches!(cluster_ip.as_deref(), None | Some("" | "None")) {
        return Ok(None);
    }
    ports.iter_mut().for_each(Vec::shrink_to_fit);
    Ok(Some(Arc::new(Service {
        metadata: ObjectMeta { namespace, name, ..Default::default() },
        spec: Some(ServiceSpec { cluster_ip, ports, ..Default::default() }),
        status: None,
    })))
}
