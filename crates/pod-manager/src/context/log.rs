//! What the node's own log says of a pod: its start, its end and its troubles, each once.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Mutex,
    time::Duration,
};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podwright_core::{
    containers,
    pod::{PodExt, items, text},
    sync::lock,
    text::printable,
};
use podwright_probe::ProbeVariables;
use tokio::time::Instant;
use tracing::{info, warn};

use super::PodContext;
use crate::{plan::ProbeKind, runtime::Run};

/// A trouble that lasts is logged again this often.
const REMINDER_PERIOD: Duration = Duration::from_secs(600);
/// The most lines about one pod's troubles in that time.
const MAX_LINES: usize = 16;
const MAX_MESSAGE_CHARS: usize = 1024;

/// The troubles of one pod that have been logged lately, by a hash.
#[derive(Default)]
pub(crate) struct RecentTroubles(Mutex<Vec<(u64, Instant)>>);

impl RecentTroubles {
    /// Words with a digit do not count, since IDs, ports and times differ from try to try.
    fn is_news(&self, container: Option<&str>, reason: &str, message: &str) -> bool {
        let mut hasher = DefaultHasher::new();
        (container, reason).hash(&mut hasher);
        let words = message.split(' ').filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        words.for_each(|word| word.hash(&mut hasher));
        let (key, mut recent) = (hasher.finish(), lock(&self.0));
        recent.retain(|(_, logged)| logged.elapsed() < REMINDER_PERIOD);
        let is_news = recent.len() < MAX_LINES && recent.iter().all(|(known, _)| *known != key);
        recent.extend(is_news.then(|| (key, Instant::now())));
        is_news
    }
}

impl PodContext {
    pub(crate) fn log_start(&self) {
        let pod = self.pod();
        info!(
            pod = full_name(&pod),
            uid = pod.uid(),
            source = self.source.as_str(),
            "starting a pod"
        );
    }

    /// For the status with which the pod has reached its last phase.
    pub(crate) fn log_end(&self, pod: &Pod, status: &PodStatus, is_removed: bool) {
        let all = items(&status.init_container_statuses).iter();
        let mut exits = all.chain(items(&status.container_statuses)).filter_map(|container| {
            Some((&container.name, container.state.as_ref()?.terminated.as_ref()?))
        });
        let cause = if status.reason.is_some() {
            format!("{}: {}", text(&status.reason), text(&status.message))
        } else if is_removed || pod.metadata.deletion_timestamp.is_some() {
            "it was deleted".into()
        } else if text(&status.phase) == "Succeeded" {
            "its containers have completed".into()
        } else if let Some((name, exit)) = exits.rfind(|(_, it)| text(&it.reason) != "Completed") {
            format!("{name} exited with code {} ({})", exit.exit_code, text(&exit.reason))
        } else {
            "its sandbox has died".into()
        };
        // Of a pod that no source has, too little is known to say whether it has succeeded.
        let phase = status.phase.as_deref().filter(|_| !is_removed);
        info!(pod = full_name(pod), uid = pod.uid(), phase, cause, "a pod has ended");
    }

    /// For a run that has ended unasked. What it wrote as its last words is not for this log.
    pub(crate) fn log_exit(&self, run: &Run) {
        if let Some(exit) = run.exit().filter(|exit| exit.code != 0 || exit.is_oom_kill()) {
            let colon = if exit.message.is_empty() { "" } else { ": " };
            let cause = self.unless_secret(&run.name, &exit.message);
            let message = format!("a container exited with code {}{colon}{cause}", exit.code);
            self.log_trouble(Some(&run.name), &exit.reason, &message);
        }
    }

    /// What the runtime says of a container's start, if that is safe to repeat.
    pub(crate) fn unless_secret<'a>(&self, container: &str, message: &'a str) -> &'a str {
        let pod = self.pod();
        match containers::find(&pod, container) {
            Some((_, it))
                if !message.is_empty() && ProbeVariables::program_may_hold_secret(&it) =>
            {
                "the message is withheld, since the command holds a value from a Secret"
            }
            _ => message,
        }
    }

    pub(crate) fn log_warning_event(&self, container: Option<&str>, reason: &str, message: &str) {
        let message = match reason {
            // Every pod of a node without cluster DNS gets it.
            "MissingClusterDNS" => return,
            // Such as `Error: ErrImagePull`, which follows the event that has the cause.
            "Failed" if message.strip_prefix("Error: ").is_some_and(|it| !it.contains(' ')) => {
                return;
            }
            // What a container prints or answers may be a secret.
            "ProbeWarning" => return,
            "Unhealthy" if self.has_exec_probe(container, message) => {
                message.split_once(": ").map_or(message, |(verdict, _)| verdict)
            }
            _ => message,
        };
        self.log_trouble(container, reason, message);
    }

    pub(crate) fn log_trouble(&self, container: Option<&str>, reason: &str, message: &str) {
        let message = format!("{message:.MAX_MESSAGE_CHARS$}");
        if self.recent_troubles.is_news(container, reason, &message) {
            let pod = self.pod();
            let line = printable(&format!("{reason}: {message}"));
            warn!(pod = full_name(&pod), uid = pod.uid(), container, "{line}");
        }
    }

    /// Whether the probe that an `Unhealthy` event begins by naming runs a command.
    fn has_exec_probe(&self, container: Option<&str>, message: &str) -> bool {
        let pod = self.pod();
        let Some((_, container)) = container.and_then(|name| containers::find(&pod, name)) else {
            return true;
        };
        let kind = ProbeKind::ALL.into_iter().find(|kind| message.starts_with(kind.name()));
        kind.and_then(|kind| kind.of(&container)).is_none_or(|probe| probe.exec.is_some())
    }
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace(), pod.name())
}
