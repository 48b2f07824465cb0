//! Runs a command in a container to its end, for probes and hooks.

use std::{convert::Infallible, future::pending, time::Duration};

use podwright_runtime::{ExecOutput, RuntimeError};
use tokio::time::{Instant, sleep_until};

use crate::{
    client::{Client, whole_seconds},
    cri, observe,
    stragglers::{Search, Stragglers},
};

/// The checks of the runtime begin this long before a command's time is up, so that a quick command
/// costs none.
const LEAD: Duration = Duration::from_millis(600);
/// The pause between two checks, which grows once the call is overdue.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// An answer that is later than this means that the runtime, or the agent, stood still.
const STALL: Duration = Duration::from_millis(500);
/// A runtime that has answered for this long after the limit has had its chance to report an exit.
const PATIENCE: Duration = Duration::from_secs(5);

const TIMED_OUT: &str = "command timed out";

pub(crate) async fn run(
    stragglers: &Stragglers,
    client: &Client,
    has_shim: bool,
    id: &str,
    command: &[String],
    timeout: Option<Duration>,
) -> Result<ExecOutput, RuntimeError> {
    let seconds = timeout.map_or(0, |timeout| whole_seconds(timeout).clamp(1, i32::MAX.into()));
    let request = cri::ExecSyncRequest {
        container_id: id.to_owned(),
        cmd: command.to_vec(),
        timeout: seconds,
    };
    let call = async {
        let reply = client.exec_sync(request, timeout).await?;
        // CRI-O's way to say it.
        if (reply.exit_code, &reply.stderr[..]) == (-1, TIMED_OUT.as_bytes()) {
            return Err(RuntimeError::TimedOut(TIMED_OUT.into()));
        }
        let output = [reply.stdout, reply.stderr].concat();
        Ok(ExecOutput { exit_code: reply.exit_code, output })
    };
    if timeout.is_none() {
        return call.await.map_err(blame_the_runtime);
    }

    let limit = Duration::from_secs(seconds.unsigned_abs());
    let (mut search, started) = stragglers.prepare(id, limit).await;
    let mut heartbeat = Heartbeat::new(limit);
    let result = tokio::select! {
        biased;
        result = call => result,
        never = async { started.await; pending::<Infallible>().await } => match never {},
        never = heartbeat.follow(client, has_shim, id, search.as_mut()) => match never {},
    };
    let Err(RuntimeError::TimedOut(message)) = &result else { return result };
    let is_the_commands_fault = heartbeat.was_steady();
    if let Some(search) = &mut search {
        search.conclude(message).await;
    }
    if is_the_commands_fault { result } else { result.map_err(blame_the_runtime) }
}

fn blame_the_runtime(error: RuntimeError) -> RuntimeError {
    match error {
        RuntimeError::TimedOut(message) => RuntimeError::Unavailable(format!(
            "the container runtime stalled while it ran the command: {message}"
        )),
        error => error,
    }
}

/// Tells a command that is late from a runtime that is. A runtime that thaws finds that the time is
/// up, and says so even of a command that ended long before.
struct Heartbeat {
    deadline: Instant,
    /// When the next answer is due.
    due: Instant,
    steady_since: Instant,
    has_stalled: bool,
}

impl Heartbeat {
    fn new(limit: Duration) -> Self {
        let now = Instant::now();
        let deadline = now + limit;
        Self { deadline, due: deadline - LEAD, steady_since: now, has_stalled: false }
    }

    async fn follow(
        &mut self,
        client: &Client,
        has_shim: bool,
        id: &str,
        mut search: Option<&mut Search>,
    ) -> Infallible {
        loop {
            sleep_until(self.due).await;
            let error = match has_shim {
                // Unlike a status, this has to pass through the container's shim too.
                true => client.container_stats(cri::Id { id: id.into() }).await.err(),
                // CRI-O would walk the container's files for it.
                false => observe::container_status(client, id, false).await.err(),
            };
            let now = Instant::now();
            if self.is_late() || error.is_some_and(|error| error.is_outage()) {
                self.has_stalled |= self.still_matters();
                self.steady_since = now;
            }
            self.due = now + ((now - self.deadline) / 4).clamp(MIN_PAUSE, MAX_PAUSE);
            if let Some(search) = &mut search {
                search.look(now - self.steady_since).await;
            }
        }
    }

    fn is_late(&self) -> bool {
        self.due.elapsed() > STALL
    }

    fn still_matters(&self) -> bool {
        self.due < self.deadline + PATIENCE
    }

    /// Whether the command's time is up, and the runtime would have seen it end.
    fn was_steady(&self) -> bool {
        let is_stalled = self.is_late() && self.still_matters();
        Instant::now() >= self.deadline && !self.has_stalled && !is_stalled
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::tests::unserved_client;

    #[tokio::test]
    async fn the_silence_of_a_runtime_is_no_time_out_of_the_command() {
        let (client, _folder) = unserved_client(Duration::from_millis(100));
        let _listener = tokio::net::UnixListener::bind(client.socket()).unwrap();
        let (stragglers, command) = (Stragglers::default(), ["true".to_owned()]);
        let run = run(&stragglers, &client, true, "id", &command, Some(Duration::from_secs(1)));
        let result = timeout(Duration::from_secs(60), run).await.unwrap();
        assert!(matches!(result, Err(RuntimeError::Unavailable(_))), "{result:?}");
    }
}
