//! The node's HTTPS API, through kubectl and directly.

mod access;
mod logs;
pub(crate) mod sessions;
mod stats;

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use crate::support::{BUSYBOX, DEADLINE, Namespace};

/// Creates the pod `app`, whose container `main` runs a script and has these further fields.
async fn create(namespace: &Namespace, restart_policy: &str, script: &str, mut container: Value) {
    container["name"] = "main".into();
    container["command"] = json!(["sh", "-c", script]);
    if container["image"].is_null() {
        container["image"] = BUSYBOX.into();
    }
    let spec = json!({
        "restartPolicy": restart_policy,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
    namespace.apply(&pod.to_string()).await;
}

/// A program that a test talks to while it runs.
pub(crate) struct Dialogue {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Dialogue {
    pub(crate) fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().expect("the program starts");
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Self { child, output }
    }

    async fn say(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("stdin is piped");
        input.write_all(format!("{line}\n").as_bytes()).await.expect("the program listens");
    }

    /// The next line, without its end. None at the end of the output.
    async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        let read = timeout(DEADLINE, self.output.read_line(&mut line)).await.expect("no hang");
        (read.expect("text") > 0).then(|| line.trim_end().to_owned())
    }

    /// Skips to the first line that contains `text`.
    pub(crate) async fn line_with(&mut self, text: &str) -> String {
        while let Some(line) = self.line().await {
            if line.contains(text) {
                return line;
            }
        }
        panic!("the output ended without {text:?}")
    }

    async fn exit_code(mut self) -> Option<i32> {
        // Unlike `wait`, this leaves stdin open: the program has to end for its own reasons.
        let _input = self.child.stdin.take();
        timeout(DEADLINE, self.child.wait()).await.expect("no hang").expect("a status").code()
    }
}
