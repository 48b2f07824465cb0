#![doc = include_str!("../README.md")]

mod answer;
mod dial;
mod error;
mod exec;
mod grpc;
mod http;
mod http1;
mod http2;
#[cfg(test)]
mod tests;
mod timer;
mod tls;
mod url;
mod variables;

use std::{net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use dial::Address;
use error::ProbeError;
pub use exec::ExecSettings;
use k8s_openapi::{
    api::core::v1::{Container, LifecycleHandler, Probe, TCPSocketAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use podwright_core::pod::{items, text};
use podwright_runtime::{ExecOutput, Runtime, RuntimeError};
use timer::Timer;
use tokio::time::sleep;
pub use variables::ProbeVariables;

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

/// Why a hook, or a step of a probe, did not succeed. The text may quote the container's output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandlerError {
    /// The container is at fault.
    #[error("{0}")]
    Failed(String),
    /// The runtime is away, or the node is out of sockets. That says nothing about the container.
    /// A command that was under way when the runtime went may have run.
    #[error("{0}")]
    Unavailable(String),
}

impl HandlerError {
    fn map(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Failed(why) => Self::Failed(reword(why)),
            Self::Unavailable(why) => Self::Unavailable(reword(why)),
        }
    }
}

impl From<HandlerError> for Outcome {
    fn from(error: HandlerError) -> Self {
        match error {
            HandlerError::Failed(why) => Self::Failure(why),
            HandlerError::Unavailable(why) => Self::Error(why),
        }
    }
}

/// Probes once, within the probe's `timeoutSeconds`. In a command, only the variables whose values
/// stand in the container's `env` are expanded.
pub async fn probe(probe: &Probe, target: &Target<'_>) -> Outcome {
    probe_with(probe, target, ExecSettings { variables: None, enforces_timeout: true }).await
}

/// As [`probe`], for a caller who knows the container's variables.
pub async fn probe_with(probe: &Probe, target: &Target<'_>, settings: ExecSettings<'_>) -> Outcome {
    let limit =
        Duration::from_secs(probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs().into());
    if let Some(action) = &probe.exec {
        return exec::probe(action, target, limit, settings).await;
    }
    let mut timer = Timer::new(limit);
    match network_probe(probe, target, &mut timer).await {
        // A server may hang up on a client that stands still.
        Outcome::Failure(_) if timer.was_held_up => {
            network_probe(probe, target, &mut Timer::new(limit)).await
        }
        outcome => outcome,
    }
}

async fn network_probe(probe: &Probe, target: &Target<'_>, timer: &mut Timer) -> Outcome {
    // The clients' states are boxed so that they take memory only while a probe is under way.
    let outcome = if let Some(action) = &probe.http_get {
        Box::pin(http::probe(action, target, timer)).await
    } else if let Some(action) = &probe.tcp_socket {
        Box::pin(tcp_probe(action, target, timer)).await
    } else if let Some(action) = &probe.grpc {
        Box::pin(grpc::probe(action, target, timer)).await
    } else {
        Err(ProbeError::NoHandler(target.container.name.clone()))
    };
    outcome.unwrap_or_else(|error| Outcome::Error(error.to_string()))
}

/// Runs a hook, for as long as it takes.
pub async fn hook(handler: &LifecycleHandler, target: &Target<'_>) -> Result<(), HandlerError> {
    if let Some(action) = &handler.exec {
        exec::hook(action, target).await
    } else if let Some(action) = &handler.http_get {
        let (name, path) = (&target.container.name, text(&action.path));
        let describe = |why| {
            format!("HTTP lifecycle hook ({path}) for Container {name:?} failed - error: {why}")
        };
        Box::pin(http::hook(action, target)).await.map_err(|error| error.map(describe))
    } else if let Some(action) = &handler.sleep {
        sleep(Duration::from_secs(action.seconds.try_into().unwrap_or(0))).await;
        Ok(())
    } else {
        let why = "Cannot run handler: invalid handler: it has no exec, httpGet or sleep";
        Err(HandlerError::Failed(why.into()))
    }
}

async fn tcp_probe(
    action: &TCPSocketAction,
    target: &Target<'_>,
    timer: &mut Timer,
) -> Result<Outcome, ProbeError> {
    let address = target.address(text(&action.host), &action.port)?;
    Ok(match timer.within(address.connect()).await {
        Some(Ok(_)) => Outcome::Success,
        Some(Err(error)) => error.into(),
        None => Outcome::Failure(format!("dial tcp {address}: i/o timeout")),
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
    fn address(&self, host: &str, port: &IntOrString) -> Result<Address, ProbeError> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => items(&self.container.ports)
                .iter()
                .find(|port| text(&port.name) == name)
                .map(|port| port.container_port)
                .or_else(|| name.parse().ok())
                .ok_or_else(|| ProbeError::PortName(name.clone()))?,
        };
        let port = u16::try_from(number).ok().filter(|port| *port > 0);
        let port = port.ok_or(ProbeError::PortNumber(number))?;
        let host = match host {
            "" => self.pod_ip.ok_or(ProbeError::NoPodIp)?.to_string(),
            host => host.to_owned(),
        };
        Ok(Address { host, port })
    }
}

fn excerpt(output: &[u8]) -> String {
    String::from_utf8_lossy(&output[..output.len().min(MAX_OUTPUT)]).into_owned()
}
