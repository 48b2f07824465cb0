//! Registers the Node and keeps its status true.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{ContainerImage, Node};
use pod_manager::{Lookup, Severity, Subscription};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tracing::{error, info, warn};

use super::{changed, health::Health, patch};
use crate::{
    Config,
    api::{self, Api, ApiError},
    events::Events,
    json::{condition, equivalent, items, replace_list, time},
    retry::{Backoff, CURE_FOR_403, FailureLog},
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
        let next_report = next_report(config);
        let images = watch::channel(None).1;
        Self { api, config, events, stage: Stage::Starting, next_report, unconfirmed: None, images }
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
        let mut backoff = Backoff::new();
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
            if let Err(error) = outcome {
                // The watch is about to show a Node that has been deleted.
                if !error.is_not_found() {
                    log.failed(&error);
                }
                backoff.pause().await;
                continue;
            }
            log.succeeded();
            backoff = Backoff::new();
            tokio::select! {
                () = changed(&mut node) => {}
                () = changed(&mut health) => {}
                () = changed(&mut self.images) => {}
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
                let mut node = json!(self.config.node);
                node["status"] = patch::status(&node, health, &Value::Null, &now());
                match self.api.create("/api/v1/nodes", &node).await {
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
        let (template, stored) = (json!(self.config.node), json!(stored));
        let path = api::path("/api/v1/nodes/{}", &[self.config.node_name()]);
        let version = &stored["metadata"]["resourceVersion"];

        // While the watch is behind, our last write says more than it does.
        let unconfirmed = self.unconfirmed.take().filter(|sent| sent["after"] == *version);
        let before = unconfirmed.as_ref().map_or(&stored["status"], |sent| &sent["status"]);
        let mut status = patch::status(&template, health, before, &now());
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
            let body = json!({"metadata": {"uid": stored["metadata"]["uid"]}, "status": status});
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
