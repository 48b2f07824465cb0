//! One watch on the pods, which notes when each change arrived.

use std::{
    collections::HashMap,
    io::BufRead,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use tokio::{sync::watch, time::timeout};

use super::{PATIENCE, api::Api, object::Object};
use crate::process::Process;

#[derive(Default)]
pub(super) struct Seen {
    /// When it last became Ready, if it is so now.
    pub(super) ready_at: Option<Instant>,
    /// When it last stopped being Ready.
    pub(super) unready_at: Option<Instant>,
    pub(super) gone_at: Option<Instant>,
    pub(super) container_id: String,
    /// The container's resources in the status, and since when.
    pub(super) resources: Option<(serde_json::Value, Instant)>,
}

type ByName = HashMap<String, Seen>;

pub(super) struct Pods(watch::Receiver<ByName>);

impl Pods {
    pub(super) async fn watch(api: &Api) -> Result<Self> {
        let (body, (sender, receiver)) = (api.watch_pods().await?, watch::channel(ByName::new()));
        tokio::spawn(async move {
            if let Err(error) = follow(body, &sender).await {
                eprintln!("bench: the watch on pods failed: {error:#}");
            }
        });
        Ok(Self(receiver))
    }

    /// Waits until `answer` has one. `what` is the state that it looks for.
    pub(super) async fn wait<T>(
        &self,
        name: &str,
        what: &str,
        patience: Duration,
        answer: impl Fn(&Seen) -> Option<T>,
    ) -> Result<T> {
        let (mut receiver, mut found) = (self.0.clone(), None);
        let arrival = receiver.wait_for(|pods| {
            found = pods.get(name).and_then(&answer);
            found.is_some()
        });
        if let Ok(outcome) = timeout(patience, arrival).await {
            outcome.context("the watch on pods ended")?;
        }
        found.with_context(|| format!("pod {name} was not {what} within {patience:?}"))
    }

    /// Seconds from `begun` to the latest of the pods' moments.
    pub(super) async fn last(
        &self,
        names: &[String],
        begun: Instant,
        what: &str,
        moment: fn(&Seen) -> Option<Instant>,
    ) -> Result<f64> {
        let mut last = begun;
        for name in names {
            last = last.max(self.wait(name, what, PATIENCE, moment).await?);
        }
        Ok((last - begun).as_secs_f64())
    }

    pub(super) fn container_id(&self, name: &str) -> String {
        self.0.borrow().get(name).map(|pod| pod.container_id.clone()).unwrap_or_default()
    }

    /// The first process of the pod's container.
    pub(super) fn process(&self, name: &str) -> Result<Process> {
        match self.container_id(name).split_once("://").context("the pod has no container")? {
            ("oci", id) => Process::of_built_in_container(id),
            (_, id) => Process::of_container(id),
        }
    }
}

async fn follow(mut body: Body, pods: &watch::Sender<ByName>) -> Result<()> {
    let mut line = Vec::new();
    while let Some(frame) = body.frame().await {
        let (now, data) = (Instant::now(), frame?.into_data().unwrap_or_default());
        let mut rest = &data[..];
        while rest.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let event: Event = serde_json::from_slice(&line)
                .with_context(|| String::from_utf8_lossy(&line).into_owned())?;
            pods.send_modify(|pods| event.note(pods, now));
            line.clear();
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Object,
}

impl Event {
    fn note(mut self, pods: &mut ByName, now: Instant) {
        let is_ready = self.object.is_ready();
        let seen = pods.entry(self.object.metadata.name).or_default();
        if is_ready {
            seen.ready_at.get_or_insert(now);
        } else if seen.ready_at.take().is_some() {
            seen.unready_at = Some(now);
        }
        if self.r#type == "DELETED" {
            seen.gone_at = Some(now);
        }
        let container = self.object.status.container_statuses.pop().unwrap_or_default();
        seen.container_id = container.id;
        seen.resources.take_if(|(shown, _)| *shown != container.resources);
        seen.resources.get_or_insert((container.resources, now));
    }
}
