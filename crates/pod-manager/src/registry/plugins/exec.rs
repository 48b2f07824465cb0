//! One run of a plugin.

use std::{io, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

use super::{CredentialProvider, error::Error};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_OUTPUT: u64 = 1 << 20;

/// What the plugin prints for this input. Its standard error is dropped, as it may hold a secret.
pub(super) async fn run(provider: &CredentialProvider, input: &str) -> Result<Vec<u8>, Error> {
    let mut command = Command::new(&provider.program);
    command.args(&provider.args).env_remove("NOTIFY_SOCKET").envs(provider.env.iter().cloned());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut group = Group(command.spawn().map_err(|error| Error::Spawn(error.into()))?);
    match timeout(TIME_LIMIT, talk(&mut group.0, input)).await {
        Ok(outcome) => outcome.map_err(|error| Error::Run(error.into())),
        Err(_) => Err(Error::TimedOut(TIME_LIMIT)),
    }
}

async fn talk(child: &mut Child, input: &str) -> io::Result<Vec<u8>> {
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    let write = async move {
        let _need_not_be_read = stdin.write_all(format!("{input}\n").as_bytes()).await;
        Ok(())
    };
    let read = async move {
        let mut output = Vec::new();
        if stdout.take(MAX_OUTPUT + 1).read_to_end(&mut output).await? as u64 > MAX_OUTPUT {
            return Err(io::Error::other("it printed more than 1 MiB"));
        }
        Ok(output)
    };
    let ((), output) = tokio::try_join!(write, read)?;
    let status = child.wait().await?;
    if !status.success() {
        return Err(io::Error::other(format!("it ended with {status}; run it by hand to see why")));
    }
    Ok(output)
}

/// Kills a plugin that is given up on, and what it has started.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // It has an ID only until it is reaped, so the ID is still its own.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _gone = kill_process_group(leader, Signal::KILL);
        }
    }
}
