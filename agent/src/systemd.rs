//! What systemd is told of the service: that it is ready, what it is doing, and that it is alive.

use std::{convert::Infallible, env, future::pending, time::Duration};

use pod_source::Health;
use podwright_core::text::printable;
use sd_notify::NotifyState;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

/// Much changes just after a start, so the pauses between checks grow from this one.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// How long a busy systemd may delay the exit.
const STOPPING_PATIENCE: Duration = Duration::from_secs(2);

/// Says that the service is ready. From then on, each answer of `check` is the status line and
/// feeds the watchdog, so `check` must not answer while the service is stuck.
pub(crate) async fn report(mut check: impl AsyncFnMut() -> String) -> Infallible {
    if env::var_os("NOTIFY_SOCKET").is_none() {
        return pending().await;
    }
    // Sending blocks while systemd is busy, as it is during a reload.
    if let Ok(Err(error)) = spawn_blocking(|| sd_notify::notify(&[NotifyState::Ready])).await {
        warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
    }
    let limit = sd_notify::watchdog_enabled();
    let longest = limit.map_or(LONGEST_PAUSE, |limit| LONGEST_PAUSE.min(limit / 3));
    let mut pause = FIRST_PAUSE;
    loop {
        let status = printable(&format!("{:.300}", check().await));
        let _tried_again = spawn_blocking(move || {
            sd_notify::notify(&[NotifyState::Status(&status), NotifyState::Watchdog])
        })
        .await;
        pause = pause.min(longest);
        sleep(pause).await;
        pause *= 2;
    }
}

pub(crate) async fn stopping() {
    let send = spawn_blocking(|| sd_notify::notify(&[NotifyState::Stopping]));
    let _ends_anyway = timeout(STOPPING_PATIENCE, send).await;
}

/// The part of a status line that tells of a node's pods and of the API server.
pub(crate) fn describe(node: &str, health: &Health) -> String {
    let pods = if health.pods == 1 { "pod" } else { "pods" };
    let api = match health.api.as_ref().filter(|api| !api.watching).map(|api| &api.last_error) {
        None => String::new(),
        Some(None) => "; waiting for the API server".into(),
        Some(Some(error)) => format!("; waiting for the API server: {error}"),
    };
    format!("Node {node} has {} {pods}{api}", health.pods)
}
