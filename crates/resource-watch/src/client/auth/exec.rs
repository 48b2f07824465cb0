//! One run of a kubeconfig's `exec` credential plugin.

use std::{
    fmt,
    io::{self, IsTerminal},
    pin::pin,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use rustix::process::{Pid, Signal, kill_process_group};
use rustls::crypto::CryptoProvider;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::timeout,
};

use super::{Credential, authorization, key_pair};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// For a plugin that may be waiting for someone to log in.
const TIME_LIMIT_AT_TERMINAL: Duration = Duration::from_secs(600);
/// How long its pipes are read after its exit. A daemon that it has started may keep them open.
const LINGER: Duration = Duration::from_secs(1);
const MAX_OUTPUT: u64 = 1 << 20;

/// It goes on from the plugin's name, and never quotes its stdout.
#[derive(Debug, thiserror::Error)]
pub(super) enum ExecError {
    #[error("needs a terminal, by its interactiveMode")]
    NoTerminal,
    #[error("cannot be run: {source}{}", suffix("; ", .hint))]
    Spawn { source: io::Error, hint: Option<String> },
    #[error("gave no answer within {0:?}")]
    Timeout(Duration),
    #[error("cannot be waited for: {0}")]
    Wait(#[source] io::Error),
    #[error("printed more than {} MiB", MAX_OUTPUT >> 20)]
    TooMuchOutput,
    #[error("failed ({status}){}", suffix(": ", .last_line))]
    Exit { status: ExitStatus, last_line: Option<String> },
    #[error("gave no credentials: {0}")]
    Output(&'static str),
}

fn suffix(separator: &str, text: &Option<String>) -> String {
    text.as_ref().map(|text| format!("{separator}{text}")).unwrap_or_default()
}

/// It displays as its program alone, since arguments and variables may hold secrets.
pub(super) struct Exec {
    program: String,
    config: ExecConfig,
    provider: Arc<CryptoProvider>,
}

impl Exec {
    pub(super) fn new(
        config: &ExecConfig,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, &'static str> {
        let program = config.command.clone().filter(|command| !command.is_empty());
        let program = program.ok_or("the exec plugin has no command")?;
        Ok(Self { program, config: config.clone(), provider })
    }

    /// The credential and its expiry.
    pub(super) async fn run(&self) -> Result<(Credential, Option<SystemTime>), ExecError> {
        let mut running = Running(self.command()?.spawn().map_err(|source| ExecError::Spawn {
            source,
            hint: self.config.install_hint.clone(),
        })?);
        let limit = if io::stderr().is_terminal() { TIME_LIMIT_AT_TERMINAL } else { TIME_LIMIT };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = timeout(limit, running.finish(&mut stdout, &mut stderr))
            .await
            .map_err(|_| ExecError::Timeout(limit))?
            .map_err(ExecError::Wait)?;
        if stdout.len() as u64 == MAX_OUTPUT {
            return Err(ExecError::TooMuchOutput);
        }
        if !status.success() {
            let stderr = String::from_utf8_lossy(&stderr);
            let last_line = stderr.trim().lines().last().map(str::to_owned);
            return Err(ExecError::Exit { status, last_line });
        }
        self.decode(&stdout).map_err(ExecError::Output)
    }

    fn command(&self) -> Result<Command, ExecError> {
        let config = &self.config;
        let interactive = config.interactive_mode != Some(ExecInteractiveMode::Never)
            && io::stdin().is_terminal();
        if !interactive && config.interactive_mode == Some(ExecInteractiveMode::Always) {
            return Err(ExecError::NoTerminal);
        }
        let mut info = json!({
            "apiVersion": config.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": interactive},
        });
        if config.provide_cluster_info {
            info["spec"]["cluster"] = json!(config.cluster);
        }
        let variables = config.env.iter().flatten();
        let mut command = Command::new(&self.program);
        command
            .args(config.args.iter().flatten())
            .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        for name in config.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        // Only the terminal's own process group may read from it.
        if !interactive {
            command.stdin(Stdio::null()).process_group(0);
        }
        if !io::stderr().is_terminal() {
            command.stderr(Stdio::piped());
        }
        Ok(command)
    }

    /// client-go takes YAML too.
    fn decode(&self, stdout: &[u8]) -> Result<(Credential, Option<SystemTime>), &'static str> {
        let output: Value =
            serde_saphyr::from_slice(stdout).map_err(|_| "its output is not JSON")?;
        let field = |name: &str| output["status"][name].as_str().filter(|text| !text.is_empty());
        let [chain, key] =
            ["clientCertificateData", "clientKeyData"].map(|name| field(name).map(str::as_bytes));
        let certificate = key_pair(chain, key, &self.provider)?;
        let header = field("token").and_then(|token| authorization("Bearer", token));
        if header.is_none() && certificate.is_none() {
            return Err("its output has no status with a token or a client certificate");
        }
        let expiry = field("expirationTimestamp").map(str::parse::<Timestamp>).transpose();
        let expiry = expiry.map_err(|_| "its expirationTimestamp is not an RFC 3339 time")?;
        Ok((Credential { header, certificate }, expiry.map(SystemTime::from)))
    }
}

impl fmt::Display for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the credential plugin {}", self.program)
    }
}

/// Kills a plugin that is given up, with what it has started.
struct Running(Child);

impl Running {
    async fn finish(
        &mut self,
        stdout: &mut Vec<u8>,
        stderr: &mut Vec<u8>,
    ) -> io::Result<ExitStatus> {
        let (out, err) = (self.0.stdout.take(), self.0.stderr.take());
        let mut reading = pin!(async { tokio::join!(read(out, stdout), read(err, stderr)) });
        tokio::select! {
            _ = &mut reading => self.0.wait().await,
            status = self.0.wait() => {
                let _still_open = timeout(LINGER, reading).await;
                status
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // There is an ID only until the process is reaped, so it is nobody else's.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _no_group = kill_process_group(group, Signal::KILL);
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        let _broken = pipe.take(MAX_OUTPUT).read_to_end(into).await;
    }
}
