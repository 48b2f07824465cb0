//! Runs a probe's or a hook's command.

use std::{io, time::Duration};

use podwright_runtime::SessionOutput;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{child::Child, container::Container, running::Running};
use crate::{control::ExecResult, processes, record};

/// Of each stream of a command. The rest is read and dropped.
const MAX_OUTPUT: usize = 64 << 10;
/// The children of a killed command go to the container's first process, which may reap none. With
/// this many zombies, a command that hangs is killed only after `REPRIEVE`, and not repeated before.
const MAX_ZOMBIES: usize = 16;
const REPRIEVE: Duration = Duration::from_secs(120);

pub(super) async fn hang_up(stream: &mut BufReader<UnixStream>) {
    let _ended = stream.read_u8().await;
}

pub(super) async fn exec<C: Container>(
    mut stream: BufReader<UnixStream>,
    running: &Running<'_, C>,
    command: &[String],
) -> io::Result<()> {
    let Running { container, children, first, reprieved, .. } = running;
    let mut others = reprieved.subscribe();
    tokio::select! {
        _ = others.wait_for(|all| all.iter().all(|it| it != command)) => {}
        () = hang_up(&mut stream) => return Ok(()),
    }
    if running.has_ended() {
        return Ok(());
    }
    let (mut child, mut exit) =
        match Child::spawn(*container, children, Some(command), false, false).await {
            Ok(started) => started,
            Err(why) => {
                let answer = record::encode(&ExecResult::Failed(why.to_string()))?;
                return stream.write_all(&answer).await;
            }
        };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let mut keep = |output| {
        let (kept, bytes) = match output {
            SessionOutput::Stdout(bytes) => (&mut stdout, bytes),
            SessionOutput::Stderr(bytes) => (&mut stderr, bytes),
            _ => return,
        };
        kept.extend_from_slice(&bytes[..bytes.len().min(MAX_OUTPUT - kept.len())]);
    };
    let code = loop {
        tokio::select! {
            code = &mut exit => break code.unwrap_or(255),
            output = child.output.next() => keep(output),
            () = hang_up(&mut stream) => {
                if processes::zombies_of(*first) >= MAX_ZOMBIES {
                    reprieved.send_modify(|all| all.push(command.into()));
                    let _hangs_on = timeout(REPRIEVE, &mut exit).await;
                    reprieved.send_modify(|all| all.retain(|it| it != command));
                }
                children.kill_group(child.pid);
                return Ok(());
            }
        }
    };
    child.output.rest().for_each(keep);
    stream.write_all(&[record::encode(&ExecResult::Exited(code))?, stdout, stderr].concat()).await
}
