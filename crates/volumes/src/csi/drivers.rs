//! The drivers that have registered, and calls to them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use podwright_core::{
    names::{is_dns_subdomain, is_label_value, is_qualified_name},
    text::printable,
};
use podwright_grpc::{Client, Method};
use podwright_plugins::{
    Handler, HandlerError, Plugin, Registered,
    csi::{GET_CAPABILITIES, GET_INFO, NodeGetInfoResponse, Rpc},
};
use prost::Message;
use tokio::sync::watch;

use super::api::CsiApi;
use crate::error::Error;

/// The kubelet's, which drivers have been written for.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(120);
/// The most that a CSINode holds.
const MAX_NODE_ID_BYTES: usize = 256;
const MAX_TOPOLOGY_KEYS: usize = 64;
/// Shorter values are everywhere in ordinary words.
const MIN_SECRET_BYTES: usize = 4;

/// What a driver says of this node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverInfo {
    /// The driver's name for the node.
    pub node_id: String,
    /// How many of its volumes the node can have, if there is a limit.
    pub max_volumes: Option<i32>,
    /// The labels that the Node should have.
    pub topology: BTreeMap<String, String>,
}

/// The drivers that serve, by name. `None` until those that were there at the start have been tried.
pub type DriverList = Option<BTreeMap<String, DriverInfo>>;

pub(super) struct Driver {
    name: String,
    client: Client,
    capabilities: Vec<i32>,
    info: DriverInfo,
}

impl Driver {
    pub(super) fn has(&self, capability: Rpc) -> bool {
        self.capabilities.contains(&capability.into())
    }

    /// A driver may quote the request in its error, so `secrets` are taken out of that.
    pub(super) async fn call<Q: Message, R: Message + Default>(
        &self,
        method: Method<Q, R>,
        request: &Q,
        secrets: &[&String],
        limit: Duration,
    ) -> Result<R, Error> {
        self.client.call(method, request, limit).await.map_err(|mut source| {
            secrets.iter().for_each(|secret| redact(&mut source.message, secret));
            Error::Driver { name: self.name.clone(), source }
        })
    }
}

/// The message is printable, and may have been cut in the middle of the secret.
fn redact(message: &mut String, secret: &str) {
    let secret = printable(secret.trim());
    if secret.len() < MIN_SECRET_BYTES {
        return;
    }
    *message = message.replace(&secret, "***");
    let starts = message.char_indices().map(|(index, _)| index);
    let mut starts = starts.take_while(|index| message.len() - index >= MIN_SECRET_BYTES);
    if let Some(start) = starts.find(|&index| secret.starts_with(&message[index..])) {
        message.replace_range(start.., "***");
    }
}

pub(super) struct Drivers {
    api: Arc<dyn CsiApi>,
    pub(super) registered: Registered<Driver>,
    pub(super) list: watch::Sender<DriverList>,
}

impl Drivers {
    pub(super) fn new(api: Arc<dyn CsiApi>) -> Self {
        Self { api, registered: Registered::default(), list: watch::Sender::new(None) }
    }

    /// The driver. At the agent's start, it is not missing until its socket has been tried.
    pub(super) async fn get(&self, name: &str) -> Result<Arc<Driver>, Error> {
        let mut list = self.list.subscribe();
        tokio::select! {
            biased;
            driver = self.registered.wait_for(name) => Ok(driver),
            _ = list.wait_for(Option::is_some) => Err(Error::NoDriver(name.into())),
        }
    }

    /// Resolves once another driver than `seen` serves under this name.
    pub(super) async fn changed(&self, name: &str, seen: Option<Arc<Driver>>) {
        if let Some(seen) = seen {
            self.registered.replaced(name, &seen).await;
        }
        self.registered.wait_for(name).await;
    }

    fn publish(&self, is_synced: bool) {
        self.list.send_if_modified(|list| {
            let all = self.registered.all().into_iter().map(|(name, it)| (name, it.info.clone()));
            let now = (is_synced || list.is_some()).then(|| all.collect());
            std::mem::replace(list, now) != *list
        });
    }

    fn check(&self, info: NodeGetInfoResponse) -> Result<DriverInfo, HandlerError> {
        let NodeGetInfoResponse { node_id, max_volumes_per_node, accessible_topology } = info;
        if !(1..=MAX_NODE_ID_BYTES).contains(&node_id.len()) {
            return Err(format!("its node ID must have 1 to {MAX_NODE_ID_BYTES} bytes").into());
        }
        let topology = accessible_topology.unwrap_or_default().segments;
        if topology.len() > MAX_TOPOLOGY_KEYS {
            return Err(format!("its topology has more than {MAX_TOPOLOGY_KEYS} keys").into());
        }
        let labels = self.api.node_labels().unwrap_or_default();
        for (key, value) in &topology {
            if !is_qualified_name(key) || !is_label_value(value) {
                return Err(format!("its topology {key:.300}={value:.100} is no label").into());
            }
            if let Some(label) = labels.get(key).filter(|label| *label != value) {
                return Err(format!(
                    "detected topology value collision: driver reported {key:?}:{value:?} but \
                     existing label is {key:?}:{label:?}"
                )
                .into());
            }
        }
        let max_volumes = (max_volumes_per_node > 0)
            .then(|| i32::try_from(max_volumes_per_node).unwrap_or(i32::MAX));
        Ok(DriverInfo { node_id, max_volumes, topology })
    }
}

/// As the API server has it. Such a name is safe in a path.
pub(super) fn is_driver_name(name: &str) -> bool {
    name.len() <= 63 && is_dns_subdomain(&name.to_ascii_lowercase())
}

#[async_trait]
impl Handler for Drivers {
    async fn register(&self, plugin: &Plugin) -> Result<(), HandlerError> {
        if !is_driver_name(&plugin.name) {
            return Err(format!("{:.100} is no name for a CSI driver", plugin.name).into());
        }
        if !plugin.versions.iter().any(|it| it.trim_start_matches('v').starts_with("1.")) {
            return Err(format!("the CSI driver {} does not speak CSI 1.x", plugin.name).into());
        }
        let client = Client::new(plugin.endpoint.clone());
        let info = self.check(client.call(GET_INFO, &(), TIME_LIMIT).await?)?;
        let capabilities = client.call(GET_CAPABILITIES, &(), TIME_LIMIT).await?.capabilities;
        let capabilities = capabilities.iter().filter_map(|it| Some(it.rpc?.r#type)).collect();
        let driver = Driver { name: plugin.name.clone(), client, capabilities, info };
        self.registered.insert(plugin, Arc::new(driver));
        self.publish(false);
        Ok(())
    }

    async fn deregister(&self, plugin: &Plugin) {
        self.registered.remove(plugin);
        self.publish(false);
    }

    fn synced(&self) {
        self.publish(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_taken_out_of_a_message_whole_or_cut() {
        for (message, secret, expected) in [
            ("bad key hunter2, sorry", "hunter2\n", "bad key ***, sorry"),
            ("bad token eyJhbGc", "eyJhbGciOi.rest", "bad token ***"),
            ("a bad key", "a", "a bad key"),
        ] {
            let mut message = message.to_owned();
            redact(&mut message, secret);
            assert_eq!(message, expected);
        }
    }
}
