//! Tells a container that may have run from one that has only been created.
//!
//! If containerd is killed just after a start, and the program ends before it is back, it finds no
//! task and reports the container as created. To start that one could run a job twice.

use std::{fs, path::Path};

use k8s_openapi::jiff::Timestamp;
use podwright_runtime::{Exit, Run, RunState};

use crate::{
    client::{CallError, Client},
    cri::Empty,
    features::Release,
};

/// Shows such a run as containerd shows any other whose end it has missed.
pub(crate) async fn mark(client: &Client, run: &mut Run, created_at: i64) -> Result<(), CallError> {
    if run.state != RunState::Created {
        return Ok(());
    }
    let (log, socket) = (run.log_path.clone(), client.socket().to_owned());
    let look = tokio::task::spawn_blocking(move || earlier_start(&log, &socket, created_at));
    let Ok(Some(began)) = look.await else { return Ok(()) };
    // containerd 1.6 finds the task that has ended, and CRI-O opens a log before any start.
    let release = Release::of(&client.version(Empty {}).await?);
    if matches!(release, Some(Release::Containerd(version)) if version >= [1, 7]) {
        run.started_at = Some(began);
        run.state = RunState::Exited(Exit {
            code: 255,
            reason: Exit::LOST.into(),
            message: "containerd ended while it started the container, which may have run".into(),
            finished_at: Some(began),
        });
    }
    Ok(())
}

/// When a start opened the log, if that was before the runtime last made its socket.
fn earlier_start(log: &Path, socket: &Path, created_at: i64) -> Option<Timestamp> {
    let modified = |path| Timestamp::try_from(fs::metadata(path).ok()?.modified().ok()?).ok();
    let (began, runtime_started) = (modified(log)?, modified(socket)?);
    let is_older = i128::from(created_at) < runtime_started.as_nanosecond();
    (is_older && began < runtime_started).then_some(began)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn only_a_start_from_before_the_runtimes_restart_is_in_doubt() {
        let folder = tempfile::tempdir().unwrap();
        let [log, socket] = ["log", "socket"].map(|name| folder.path().join(name));
        let touch = |path: &Path, seconds| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            fs::File::create(path).unwrap().set_modified(time).unwrap();
        };
        let began = |created: i64| {
            earlier_start(&log, &socket, created * 1_000_000_000).map(Timestamp::as_second)
        };
        touch(&socket, 20);
        assert_eq!(began(10), None, "no start has opened the log");
        touch(&log, 11);
        assert_eq!(began(10), Some(11));
        assert_eq!(began(30), None, "the log is that of an aborted container");
        touch(&log, 21);
        assert_eq!(began(10), None, "this runtime is starting it");
    }
}
