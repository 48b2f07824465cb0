//! Tells a start that the agent's or containerd's own end has spoilt from a container's own failure.
//!
//! containerd first creates a task, and then starts it. Only a container that is known not to have
//! come as far as the second step may be made again uncounted, since its program cannot have run.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use podwright_runtime::Exit;

use crate::cri::{ContainerState, ContainerStatus};

const FIRST_STEP: &str = "failed to create containerd task";
/// The caller or the shim went away, or an earlier try has left its task behind.
const INTERRUPTIONS: [&str; 4] =
    ["context canceled", "ttrpc: closed", "signal: killed", ": already exists"];

pub(crate) async fn is_aborted(status: &ContainerStatus, socket: &Path) -> bool {
    let has_ended = matches!(
        status.state(),
        ContainerState::ContainerExited | ContainerState::ContainerUnknown
    );
    if status.started_at > 0 || !has_ended {
        return false;
    }
    let (log, socket) = (PathBuf::from(&status.log_path), socket.to_owned());
    let look = tokio::task::spawn_blocking(move || Traces {
        lacks_log: log.is_absolute() && log.try_exists().is_ok_and(|exists| !exists),
        runtime_started: fs::metadata(socket).and_then(|socket| socket.modified()).ok(),
    });
    look.await.is_ok_and(|traces| traces.show_abortion(status))
}

struct Traces {
    /// A start opens the log before all else.
    lacks_log: bool,
    /// When the runtime last made its socket.
    runtime_started: Option<SystemTime>,
}

impl Traces {
    fn show_abortion(&self, status: &ContainerStatus) -> bool {
        // containerd ended while it created the container, or has lost its record since.
        if status.state() == ContainerState::ContainerUnknown || status.reason == Exit::LOST {
            return self.lacks_log;
        }
        let message = &status.message;
        if message.starts_with("sandbox container") && message.ends_with("is not running") {
            return true;
        }
        // What a first try leaves half made fails the second in many ways.
        let [created, failed] = [status.created_at, status.finished_at]
            .map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs()));
        let spans_restart = self.runtime_started.is_some_and(|it| (created..=failed).contains(&it));
        // runc's own child may be killed too, by a memory limit that no other try would meet.
        let is_interrupted = INTERRUPTIONS.iter().any(|words| message.contains(words))
            && !message.contains("unable to start container process");
        message.starts_with(FIRST_STEP) && (spans_restart || is_interrupted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Created at 10 s, and failed at 20 s.
    fn is_aborted(message: &str, runtime_started: u64) -> bool {
        let status = ContainerStatus {
            created_at: 10_000_000_000,
            finished_at: 20_000_000_000,
            message: message.into(),
            ..ContainerStatus::default()
        };
        let runtime_started = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(runtime_started));
        Traces { lacks_log: false, runtime_started }.show_abortion(&status)
    }

    #[test]
    fn a_start_is_aborted_only_if_its_program_cannot_have_run() {
        for (cause, expected) in [
            ("failed to create shim task: context canceled: unknown", true),
            ("failed to start shim: start failed: : signal: killed", true),
            ("task e9: already exists", true),
            ("failed to create shim task: executable file not found", false),
            ("runc create failed: unable to start container process: signal: killed", false),
        ] {
            assert_eq!(is_aborted(&format!("{FIRST_STEP}: {cause}"), 5), expected, "{cause}");
        }
        assert!(is_aborted("sandbox container \"e9\" is not running", 5));
        for runtime_started in [5, 15] {
            let second_step = "failed to start containerd task \"e9\": context canceled: unknown";
            assert!(!is_aborted(second_step, runtime_started));
        }
    }

    #[test]
    fn any_failure_to_create_the_task_is_excused_by_a_restart_in_between() {
        let message = format!("{FIRST_STEP}: failed to start io pipe copy");
        assert_eq!([5, 15, 25].map(|time| is_aborted(&message, time)), [false, true, false]);
    }

    #[test]
    fn a_container_without_a_record_has_run_if_it_has_a_log() {
        for lacks_log in [true, false] {
            let traces = Traces { lacks_log, runtime_started: None };
            let (mut unknown, mut stopped) = <(ContainerStatus, ContainerStatus)>::default();
            unknown.set_state(ContainerState::ContainerUnknown);
            stopped.reason = Exit::LOST.into();
            assert_eq!([unknown, stopped].map(|it| traces.show_abortion(&it)), [lacks_log; 2]);
        }
    }
}
