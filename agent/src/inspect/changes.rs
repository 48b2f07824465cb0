//! The agent's pods, and each change to them.

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::{Agent, full_name};

/// Each change has a `pod`, its `lastEvent`, and whether it is `removed`.
pub(super) struct Changes {
    body: Incoming,
    unread: Vec<u8>,
}

impl Changes {
    /// Also gives the pods that are there, in order of namespace and name.
    pub(super) async fn open(agent: &Agent) -> Result<(Self, Vec<Value>)> {
        let mut changes = Self { body: agent.get("/changes").await?, unread: Vec::new() };
        let mut first = Vec::new();
        while let Some(change) = changes.next().await? {
            first.push(change);
        }
        first.sort_by(|a, b| full_name(&a["pod"]).cmp(&full_name(&b["pod"])));
        Ok((changes, first))
    }

    /// `None` marks the end of the first list.
    pub(super) async fn next(&mut self) -> Result<Option<Value>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = Vec::from_iter(self.unread.drain(..=end));
                let change = (end > 0).then(|| serde_json::from_slice(&line)).transpose();
                return change.context("the agent's answer cannot be decoded");
            }
            let frame = self.body.frame().await.and_then(Result::ok);
            let frame = frame.context("the agent has stopped")?;
            self.unread.extend(frame.into_data().unwrap_or_default());
        }
    }
}
