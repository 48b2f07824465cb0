//! From the exit of a container's first process to the record of it.

use std::{fs, io, path::Path, time::Duration};

use rustix::process::Pid;
use tokio::{
    signal::unix::Signal,
    time::{Instant, sleep, timeout_at},
};

use crate::record::{Record, State};

const FIRST_KILL_PAUSE: Duration = Duration::from_millis(100);
/// How long a descendant that is another user's, or stuck in the kernel, may hide the exit.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 10;
const RECORD_PAUSE: Duration = Duration::from_secs(1);

/// Repeats `kill` until it finds no process. If it gives up, it returns a message that names them.
pub(super) async fn kill_descendants(
    mut kill: impl FnMut() -> Option<Vec<Pid>>,
    child_ended: &mut Signal,
) -> Option<String> {
    let (deadline, mut pause) = (Instant::now() + KILL_PATIENCE, FIRST_KILL_PAUSE);
    loop {
        let left = kill()?;
        if Instant::now() >= deadline {
            return Some(name_survivors(&left));
        }
        if timeout_at(deadline.min(Instant::now() + pause), child_ended.recv()).await.is_err() {
            pause *= 2;
        }
    }
}

fn name_survivors(pids: &[Pid]) -> String {
    let name = |pid: &Pid| {
        let pid = pid.as_raw_nonzero();
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        format!("PID {pid} {:?}", name.trim_end())
    };
    let names = Vec::from_iter(pids.iter().take(MAX_NAMED).map(name));
    let more = if pids.len() > MAX_NAMED { " and more" } else { "" };
    format!("some of its processes could not be killed: {}{more}", names.join(", "))
}

/// Nothing else knows the exit code, so this tries again for as long as the folder exists.
pub(super) async fn finish(folder: &Path, state: State) -> io::Result<()> {
    loop {
        match state.write_last(folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                sleep(RECORD_PAUSE).await;
            }
            done => return done,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::signal::unix::{SignalKind, signal};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_process_that_will_not_die_is_tried_a_few_times_and_named() {
        // Not SIGCHLD, which other tests cause.
        let mut silent = signal(SignalKind::user_defined2()).unwrap();
        let mut tries = 0;
        let in_vain = || {
            tries += 1;
            assert!(tries < 10);
            Some(vec![rustix::process::getpid()])
        };
        let message = kill_descendants(in_vain, &mut silent).await.unwrap();
        assert!(message.contains(&format!("killed: PID {} \"", std::process::id())), "{message}");
        assert_eq!(kill_descendants(|| None, &mut silent).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn the_end_is_written_however_late_unless_the_folder_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let obstacle = folder.path().join(State::FILE);
        fs::create_dir(&obstacle).unwrap();
        let make_room = async {
            sleep(Duration::from_secs(90)).await;
            fs::remove_dir(&obstacle).unwrap();
        };
        let (written, ()) = tokio::join!(finish(folder.path(), State::default()), make_room);
        written.unwrap();
        assert!(State::read(folder.path()).unwrap().is_some());

        let gone = finish(&folder.path().join("gone"), State::default()).await;
        assert_eq!(gone.unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
