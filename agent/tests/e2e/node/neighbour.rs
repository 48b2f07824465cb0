//! A second node in the lab, on the process runtime, which a test has to itself.

use std::{fs, path::PathBuf};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::*;
use crate::support::{PODWRIGHT, output_of, stdout_of};

pub(super) struct Neighbour<'a> {
    lab: &'a Lab,
    name: &'static str,
    folder: TempDir,
    agent: Option<Child>,
}

impl<'a> Neighbour<'a> {
    /// It has one static pod.
    pub(super) fn new(lab: &'a Lab, name: &'static str) -> Self {
        let folder = TempDir::new_in(lab.path("run")).expect("a folder");
        let main = json!({"name": "main", "image": "host", "command": ["sleep", "600"]});
        let pod = pod_with("idle", json!({"containers": [main], "hostNetwork": true}));
        fs::write(folder.path().join("idle.json"), pod.to_string()).expect("a manifest");
        Self { lab, name, folder, agent: None }
    }

    pub(super) fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Starts the agent by way of `wrapper`, such as `env`, and returns its process ID.
    pub(super) fn start(&mut self, wrapper: &[&str], flags: &[&str]) -> String {
        let mut run = Command::new(wrapper[0]);
        run.args(&wrapper[1..]).args([PODWRIGHT, "run", "--runtime=process", "--root-dir=root"]);
        run.args(["--pod-manifest-path=idle.json", "--enable-server=false"]);
        run.args(["--hostname-override", self.name]).args(flags);
        run.arg("--kubeconfig").arg(self.lab.path("admin.kubeconfig"));
        let log = fs::File::create(self.lab.path(&format!("log/{}.log", self.name)));
        run.stderr(log.expect("a log"));
        let agent = run.current_dir(&self.folder).kill_on_drop(true).spawn().expect("the agent");
        self.agent.insert(agent).id().expect("it runs").to_string()
    }

    pub(super) async fn wait_for_node(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, async || Some(self.lab.node(self.name).await).filter(&holds)).await
    }

    /// Waits until the static pod runs, and has this host IP.
    pub(super) async fn wait_for_host_ip(&self, ip: Option<&str>) {
        wait_until(&format!("the pod runs on {ip:?}"), async || {
            let listed = output_of(self.podwright("pods").arg("-ojson"), b"").await.stdout;
            let listed: Value = serde_json::from_slice(&listed).unwrap_or_default();
            let status = &listed["items"][0]["status"];
            status["phase"] == "Running" && status["hostIP"].as_str() == ip
        })
        .await;
    }

    pub(super) async fn remove(mut self) {
        self.agent.take().expect("an agent").kill().await.expect("it ends");
        stdout_of(&mut self.podwright("stop"), b"").await;
        let mirror = format!("pod/idle-{}", self.name);
        let node = format!("node/{}", self.name);
        self.lab.kubectl(&["delete", &node, &mirror, "--ignore-not-found", "--force"]).await;
    }

    fn podwright(&self, verb: &str) -> Command {
        let mut command = Command::new(PODWRIGHT);
        command.args([verb, "--root-dir=root"]).current_dir(&self.folder);
        command
    }
}
