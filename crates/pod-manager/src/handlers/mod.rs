//! One execution of a probe or a lifecycle hook. Periods and thresholds are the caller's.

mod dial;
mod grpc;
mod http;
#[cfg(test)]
mod tests;
mod url;

use std::{net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use dial::Address;
use k8s_openapi::{
    api::core::v1::{Container, ExecAction, LifecycleHandler, Probe, TCPSocketAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::time::{sleep, timeout};

use crate::{
    env::expand,
    pod::{items, text},
    runtime::{ExecOutput, Runtime, RuntimeError},
    time::go_format,
};

/// How much of a command's output or of a reply's body is kept.
const MAX_OUTPUT: usize = 10 << 10;
const PROBE_AGENT: &str = "kube-probe/1.34";

/// All that a probe needs of a container runtime.
#[async_trait]
pub trait Exec: Send + Sync {
    /// As [`Runtime::exec`].
    async fn exec(
        &self,
        id: &str,
        command: &[String],
        timeout: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError>;
}

#[async_trait]
impl Exec for Arc<dyn Runtime> {
    async fn exec(
        &self,
        id: &str,
        command: &[String],
        timeout: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        Runtime::exec(&**self, id, command, timeout).await
    }
}

/// A running container.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub(crate) runtime: &'a dyn Exec,
    pub(crate) container_id: &'a str,
    pub(crate) container: &'a Container,
    pub(crate) pod_ip: Option<IpAddr>,
}

/// The result of a probe. The text may quote the container's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The probe passed.
    Success,
    /// A success with something to say.
    Warning(String),
    /// The probe failed, or timed out.
    Failure(String),
    /// The probe could not be made, and counts neither way.
    Error(String),
}

/// Probes once, within the probe's `timeoutSeconds`.
pub async fn probe(probe: &Probe, target: &Target<'_>) -> Outcome {
    let limit =
        Duration::from_secs(probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs().into());
    // The clients' states are boxed so that they take memory only while a probe is under way.
    let outcome = if let Some(action) = &probe.exec {
        Ok(exec_probe(action, target, limit).await)
    } else if let Some(action) = &probe.http_get {
        Box::pin(http::probe(action, target, limit)).await
    } else if let Some(action) = &probe.tcp_socket {
        Box::pin(tcp_probe(action, target, limit)).await
    } else if let Some(action) = &probe.grpc {
        Box::pin(grpc::probe(action, target, limit)).await
    } else {
        Err(format!("missing probe handler for {}", target.container.name))
    };
    outcome.unwrap_or_else(Outcome::Error)
}

/// Runs a hook, for as long as it takes. The error may quote the command's output.
pub(crate) async fn hook(handler: &LifecycleHandler, target: &Target<'_>) -> Result<(), String> {
    let name = &target.container.name;
    if let Some(action) = &handler.exec {
        let command = items(&action.command);
        let line = command.join(" ");
        let (error, output) = match target.runtime.exec(target.container_id, command, None).await {
            Ok(done) if done.exit_code == 0 => return Ok(()),
            Ok(done) => {
                (format!("command '{line}' exited with {}", done.exit_code), excerpt(&done.output))
            }
            Err(error) => (error.to_string(), String::new()),
        };
        Err(format!(
            "Exec lifecycle hook ([{line}]) for Container {name:?} failed - \
             error: {error}, message: {output:?}"
        ))
    } else if let Some(action) = &handler.http_get {
        Box::pin(http::hook(action, target)).await.map_err(|error| {
            let path = text(&action.path);
            format!("HTTP lifecycle hook ({path}) for Container {name:?} failed - error: {error}")
        })
    } else if let Some(action) = &handler.sleep {
        sleep(Duration::from_secs(action.seconds.try_into().unwrap_or(0))).await;
        Ok(())
    } else {
        Err("Cannot run handler: invalid handler: it has no exec, httpGet or sleep".into())
    }
}

async fn exec_probe(action: &ExecAction, target: &Target<'_>, limit: Duration) -> Outcome {
    // Only literal values count: a variable that is set by `valueFrom` expands to nothing.
    let variables = items(&target.container.env);
    let literal = |name: &str| variables.iter().rfind(|v| v.name == name).map(|v| text(&v.value));
    let command: Vec<String> =
        items(&action.command).iter().map(|word| expand::pieces(word, literal).collect()).collect();
    match target.runtime.exec(target.container_id, &command, Some(limit)).await {
        Ok(done) if done.exit_code == 0 => Outcome::Success,
        Ok(done) => Outcome::Failure(excerpt(&done.output)),
        Err(RuntimeError::TimedOut(_)) => Outcome::Failure(format!(
            "command timed out: {:?} timed out after {}",
            command.join(" "),
            go_format(limit)
        )),
        Err(error) => Outcome::Error(error.to_string()),
    }
}

async fn tcp_probe(
    action: &TCPSocketAction,
    target: &Target<'_>,
    limit: Duration,
) -> Result<Outcome, String> {
    let address = target.address(text(&action.host), &action.port)?;
    Ok(match timeout(limit, address.connect()).await {
        Ok(Ok(_)) => Outcome::Success,
        Ok(Err(error)) => Outcome::Failure(error),
        Err(_) => Outcome::Failure(format!("dial tcp {address}: i/o timeout")),
    })
}

impl<'a> Target<'a> {
    /// The run of `container` that `runtime` knows as `container_id`, which has no scheme.
    pub fn new(
        runtime: &'a dyn Exec,
        container_id: &'a str,
        container: &'a Container,
        pod_ip: Option<IpAddr>,
    ) -> Self {
        Self { runtime, container_id, container, pod_ip }
    }

    /// Where a handler leads. An empty `host` means the pod.
    fn address(&self, host: &str, port: &IntOrString) -> Result<Address, String> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => items(&self.container.ports)
                .iter()
                .find(|port| text(&port.name) == name)
                .map(|port| port.container_port)
                .or_else(|| name.parse().ok())
                .ok_or_else(|| format!("strconv.Atoi: parsing {name:?}: invalid syntax"))?,
        };
        let port = u16::try_from(number).ok().filter(|port| *port > 0);
        let port = port.ok_or_else(|| format!("invalid port number: {number}"))?;
        let host = match host {
            "" => self.pod_ip.ok_or("the pod has no IP address")?.to_string(),
            host => host.to_owned(),
        };
        Ok(Address { host, port })
    }
}

fn excerpt(output: &[u8]) -> String {
    String::from_utf8_lossy(&output[..output.len().min(MAX_OUTPUT)]).into_owned()
}
