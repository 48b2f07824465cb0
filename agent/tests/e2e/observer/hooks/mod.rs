//! Hooks, against the real API server.

mod bindings;
mod faults;
mod patches;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Observer, add_pod};
use crate::support::{Lab, NODE, Namespace, PAUSE, install, wait_for};

/// A folder with one hook, which records its binding contexts and is busy while `.busy` exists.
struct Recorder(TempDir);

impl Recorder {
    async fn new(bindings: Value) -> Self {
        let config = json!({"configVersion": "v1", "kubernetes": bindings});
        let script = r#"#!/bin/sh
            [ $# = 0 ] || exec cat .config
            cat "$BINDING_CONTEXT_PATH" >> .seen
            while [ -e .busy ]; do sleep 0.1; done"#;
        let recorder = Self(tempfile::tempdir().expect("a folder for hooks"));
        recorder.write(".config", &config.to_string());
        install(&recorder.0.path().join("record"), script).await;
        recorder
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.path().join(file), text).expect("a writable folder");
    }

    fn flag(&self) -> String {
        format!("--hooks-dir={}", self.0.path().display())
    }

    /// The first context of each run, which is all that many hooks read.
    async fn contexts(&self, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} runs of the hook"), async || {
            let seen = fs::read_to_string(self.0.path().join(".seen")).ok()?;
            let first = |line| Some(serde_json::from_str::<Value>(line).ok()?[0].take());
            seen.lines().map(first).collect::<Option<Vec<_>>>().filter(|all| all.len() >= count)
        })
        .await
    }

    /// As in `pods Added a`, or `pods Synchronization a b`.
    async fn summary(&self, count: usize) -> Vec<String> {
        let summarize = |context: &Value| {
            let (what, items) = match context["objects"].as_array() {
                Some(objects) => (&context["type"], objects.iter().collect()),
                None => (&context["watchEvent"], vec![context]),
            };
            let names = items.into_iter().map(|item| &item["object"]["metadata"]["name"]);
            let words = [&context["binding"], what].into_iter().chain(names);
            words.map(|word| word.as_str().unwrap_or("?")).collect::<Vec<_>>().join(" ")
        };
        self.contexts(count).await.iter().map(summarize).collect()
    }
}

fn only(namespace: &Namespace) -> Value {
    json!({"nameSelector": {"matchNames": [namespace.name()]}})
}

async fn delete_pod(namespace: &Namespace, name: &str) {
    namespace.kubectl(&["delete", "pod", name, "--force", "--grace-period=0"]).await;
}
