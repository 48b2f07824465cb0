//! Registers the Node and keeps its status true.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::OptionFuture;
use k8s_openapi::api::core::v1::{ContainerImage, Node};
use pod_manager::{
    Lookup, Severity, Subscription,
    resources::{Capacity, NodeResources},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tracing::{error, info, warn};

use super::{changed, health::Health, offers, patch};
use crate::{
    Config,
    api::{Api, ApiError},
    events::Events,
    json::{condition, equivalent, items, replace_list, time},
    path,
    retry::{CURE_FOR_403, FailureLog, Retries},
};

/// Lets the watch show a write before the Node is judged again, and slows down a fight with
/// another agent that has taken the same name.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);

pub(crate) struct Writer<'a> {
    api: &'a Api,
    config: &'a Config,
    events: &'a Events,
    stage: Stage,
    next_report: Instant,
    /// The status that was last sent, until the watch shows a change of the Node.
    unconfirmed: Option<Value>,
    images: watch::Receiver<Images>,
    node_ips: watch::Receiver<Vec<IpAddr>>,
    resources: Option<watch::Receiver<NodeResources>>,
}

/// `None` until the runtime has listed them.
type Images = Option<Arc<[ContainerImage]>>;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    /// The Node has been created, or is for someone else to create.
    Awaited,
    Present,
    Deleted,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(api: &'a Api, config: &'a Config, events: &'a Events) -> Self {
        Self {
            api,
            config,
            events,
            stage: Stage::Starting,
            next_report: next_report(config),
            unconfirmed: None,
            images: watch::channel(None).1,
            node_ips: config.node_ips.clone().unwrap_or_else(|| watch::channel(Vec::new()).1),
            resources: config.capacity.as_ref().map(Capacity::subscribe),
        }
    }

    pub(crate) fn listing(self, images: watch::Receiver<Images>) -> Self {
        Self { images, ..self }
    }

    pub(crate) async fn run(
        mut self,
        mut node: Subscription<Node>,
        mut health: watch::Receiver<Option<Health>>,
        lease_lapsed: &Notify,
    ) {
        self.event(Severity::Normal, "Starting", "Starting podwright.".into());
        let log = FailureLog::new("register or update the Node");
        let mut retries = Retries::default();
        loop {
            // The watch logs its failures too, but cannot know the likely cause of this one.
            if let Lookup::Failed(error) = &*node.borrow()
                && error.to_string().contains("answered 403")
            {
                warn!("may not read the Node {}{CURE_FOR_403}", self.config.node_name());
            }
            // One read, so that what is marked as seen is what is acted on.
            let (stored, is_absent) = match &*node.borrow_and_update() {
                Lookup::Present(stored) => (Some(Arc::clone(stored)), false),
                other => (None, matches!(other, Lookup::Absent)),
            };
            let known_health = health.borrow_and_update().clone();
            let outcome = match (stored, known_health) {
                (Some(stored), Some(health)) => self.update(&stored, &health).await,
                (None, Some(health)) if is_absent => self.handle_absence(&health).await,
                _ => Ok(()),
            };
            if retries.settle(&log, outcome).await.is_none() {
                continue;
            }
            tokio::select! {
                () = changed(&mut node) => {}
                () = changed(&mut health) => {}
                () = changed(&mut self.images) => {}
                () = changed(&mut self.node_ips) => {}
                Some(()) = OptionFuture::from(self.resources.as_mut().map(changed)) => {}
                // The node may have been judged lost, and the watch may take a while to say so.
                () = lease_lapsed.notified() => self.next_report = Instant::now(),
                () = sleep_until(self.next_report), if self.stage == Stage::Present => {}
            }
        }
    }

    async fn handle_absence(&mut self, health: &Health) -> Result<(), ApiError> {
        let name = self.config.node_name();
        match self.stage {
            Stage::Starting if self.config.register => {
                let mut node = self.template();
                node["status"] = patch::status(&node, health, &Value::Null, &now());
                if let Some(addresses) = self.addresses(&Value::Null) {
                    node["status"]["addresses"] = addresses;
                }
                match self.api.create(&path::collection::<Node>(None), &node).await {
                    Ok(_) => {
                        info!("registered the Node {name}");
                        self.announce(&node["status"], &Value::Null);
                    }
                    Err(error) if error.is_conflict() => {}
                    Err(error) => return Err(error),
                }
                self.stage = Stage::Awaited;
            }
            Stage::Starting => {
                info!("waiting for the Node {name} to be created, since registerNode is false");
                self.stage = Stage::Awaited;
            }
            Stage::Present => {
                error!(
                    "the Node {name} has been deleted, and the cluster will remove its pods; \
                     restart podwright to register it again"
                );
                self.stage = Stage::Deleted;
            }
            Stage::Awaited | Stage::Deleted => {}
        }
        Ok(())
    }

    async fn update(&mut self, stored: &Node, health: &Health) -> Result<(), ApiError> {
        self.stage = Stage::Present;
        let (template, stored) = (self.template(), json!(stored));
        let path = path::object::<Node>(None, self.config.node_name());
        let version = &stored["metadata"]["resourceVersion"];

        // While the watch is behind, our last write says more than it does.
        let unconfirmed = self.unconfirmed.take().filter(|sent| sent["after"] == *version);
        let before = unconfirmed.as_ref().map_or(&stored["status"], |sent| &sent["status"]);
        let mut status = patch::status(&template, health, before, &now());
        let addresses = self.addresses(&stored["status"]);
        let stands_in = self.config.external_cloud
            && addresses.as_ref().is_some_and(|new| *new != stored["status"]["addresses"]);
        if let Some(addresses) = addresses.filter(|_| stands_in || !self.config.external_cloud) {
            status["addresses"] = addresses;
        }
        let devices = offers::devices(self.config.root_dir.clone(), &stored["status"]).await;
        offers::correct(&mut status, &stored["status"], devices);
        if let Some(images) = &*self.images.borrow_and_update() {
            status["images"] = json!(images[..]);
        }
        let is_due = Instant::now() >= self.next_report || patch::changes(&status, before);
        let mut has_written = is_due;
        if is_due {
            let sent = json!({"after": version, "status": status});
            replace_list(status.get_mut("addresses"));
            // The list is most of the status, and seldom changes.
            if equivalent(&status["images"], &before["images"]) {
                status.as_object_mut().and_then(|fields| fields.remove("images"));
            }
            let mut body =
                json!({"metadata": {"uid": stored["metadata"]["uid"]}, "status": status});
            if stands_in {
                // The cloud controller may have set its own by now.
                body["metadata"]["resourceVersion"] = version.clone();
            }
            // If this fails it may still take effect, so the next attempt must not be skipped.
            self.next_report = Instant::now();
            self.api.patch(&format!("{path}/status"), &body).await?;
            self.announce(&status, before);
            self.next_report = next_report(self.config);
            self.unconfirmed = Some(sent);
        } else {
            self.unconfirmed = unconfirmed;
        }
        if let Some(patch) = patch::metadata(&template, &stored) {
            self.api.patch(&path, &patch).await?;
            has_written = true;
        }
        if has_written {
            sleep(PAUSE_AFTER_WRITE).await;
        }
        Ok(())
    }

    /// The configured Node, with the resources that it has now.
    fn template(&mut self) -> Value {
        let mut node = json!(self.config.node);
        if let Some(resources) = &mut self.resources {
            let [capacity, allocatable] = resources.borrow_and_update().quantities();
            node["status"]["capacity"] = json!(capacity);
            node["status"]["allocatable"] = json!(allocatable);
        }
        node
    }

    /// The addresses to write, unless the `stored` ones are to stay.
    fn addresses(&mut self, stored: &Value) -> Option<Value> {
        self.config.node_ips.as_ref()?;
        let ips = self.node_ips.borrow_and_update();
        patch::addresses(self.config.node_name(), &ips, self.config.external_cloud, stored)
    }

    /// Records an event for each condition that has changed, and for a reboot.
    fn announce(&self, status: &Value, before: &Value) {
        let name = self.config.node_name();
        for now in items(&status["conditions"]) {
            let [type_, reason, message] =
                ["type", "reason", "message"].map(|key| now[key].as_str().unwrap_or_default());
            if condition(before, type_)["status"] == now["status"] {
                continue;
            }
            let reason = reason.replacen("Kubelet", "Node", 1);
            match reason.as_str() {
                "NodeReady" => info!("the node is ready"),
                "NodeNotReady" => warn!("the node is not ready: {message}"),
                _ if now["status"] == "True" => warn!("the node is under {type_}"),
                _ => {}
            }
            self.event(Severity::Normal, &reason, format!("Node {name} status is now: {reason}"));
        }
        let [boot, last_boot] =
            [status, before].map(|of| of["nodeInfo"]["bootID"].as_str().unwrap_or_default());
        if !last_boot.is_empty() && boot != last_boot {
            let message = format!("Node {name} has been rebooted, boot id: {boot}");
            self.event(Severity::Warning, "Rebooted", message);
        }
    }

    fn event(&self, severity: Severity, reason: &str, message: String) {
        self.events.about_node(self.config.node_name(), severity, reason, message);
    }
}

fn now() -> Value {
    time(SystemTime::now())
}

/// A little early, by chance, so that nodes which started together drift apart.
fn next_report(config: &Config) -> Instant {
    Instant::now() + config.report_period.mul_f32(1.0 - fastrand::f32() / 20.0)
}
