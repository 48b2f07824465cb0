//! A node agent's process.

use std::{
    fs::File,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use tokio::time::sleep;

use super::{Lab, NODE_IP, NODE_NAME, PATIENCE, cri, traffic};
use crate::{
    options::AgentCommand,
    process::{Owned, Process},
};

pub(super) struct Agent<'a> {
    name: &'a str,
    command: Command,
    child: Owned,
}

impl<'a> Agent<'a> {
    /// Returns when its Node is Ready.
    pub(super) async fn start(lab: &Lab<'_>, given: &'a AgentCommand) -> Result<Self> {
        let folder = &lab.folder;
        let log =
            File::options().create(true).append(true).open(format!("{folder}/log/node.log"))?;
        let podwright = lab.options.podwright.as_ref().map(std::path::absolute).transpose()?;
        let mut command = Command::new("sh");
        // With `exec`, the process that is measured is the agent and not its shell.
        command
            .args(["-c", &format!("exec {}", given.shell)])
            .env("KUBECONFIG", traffic::kubeconfig(folder))
            .env("KUBELET_CONFIG", format!("{folder}/kubelet.yaml"))
            .env("CONTAINER_RUNTIME_ENDPOINT", format!("unix://{}", cri::SOCKET))
            .envs([("NODE_NAME", NODE_NAME), ("NODE_IP", NODE_IP)])
            .envs(podwright.map(|binary| ("PODWRIGHT", binary)))
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut agent = Self { name: &given.name, child: Owned(command.spawn()?), command };

        let begun = Instant::now();
        while !lab.api.has_ready_node().await? {
            agent.check_alive()?;
            ensure!(begun.elapsed() < PATIENCE, "the Node {NODE_NAME} did not become Ready");
            sleep(Duration::from_millis(200)).await;
        }
        Ok(agent)
    }

    pub(super) fn process(&self) -> Process {
        self.child.process()
    }

    pub(super) fn kill(&mut self) {
        self.child.kill();
    }

    pub(super) fn start_again(&mut self) -> Result<()> {
        self.child = Owned(self.command.spawn()?);
        Ok(())
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        match self.child.0.try_wait()? {
            Some(status) => bail!("{} ended with {status}", self.name),
            None => Ok(()),
        }
    }
}
