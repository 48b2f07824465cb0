//! Answers the agent.

use std::{convert::Infallible, io, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream, unix::pipe::Receiver},
    time::sleep,
};

use super::{Container, children};
use crate::{
    control::{ExecResult, Request},
    record,
};

/// Linux starts no program with more arguments than fit in this.
const MAX_REQUEST: u64 = 8 << 20;
/// Of each stream of a command. The rest is read and dropped.
const MAX_OUTPUT: usize = 64 << 10;

pub(super) async fn serve(listener: &UnixListener, container: &Container) -> Infallible {
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => answers.push(answer(stream, container)),
                // Out of descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(_hung_up) = answers.next() => {}
        }
    }
}

async fn answer(mut stream: UnixStream, container: &Container) -> io::Result<()> {
    let mut line = Vec::new();
    let mut reader = BufReader::with_capacity(512, (&mut stream).take(MAX_REQUEST));
    reader.read_until(b'\n', &mut line).await?;
    match record::decode(&line)? {
        Request::AwaitStart => return Ok(()),
        Request::AwaitEnd => {}
        Request::Stop { grace_millis } => {
            container.signal(Signal::TERM);
            sleep(Duration::from_millis(grace_millis)).await;
            container.signal(Signal::KILL);
        }
        Request::Exec { command } => return exec(stream, container, &command).await,
    }
    hang_up(&mut stream).await;
    Ok(())
}

async fn hang_up(stream: &mut UnixStream) {
    let _ended = stream.read_u8().await;
}

async fn exec(mut stream: UnixStream, container: &Container, command: &[String]) -> io::Result<()> {
    let mut child = match container.children.spawn(&container.spawner, command) {
        Ok(child) => child,
        Err(error) => {
            return stream
                .write_all(&record::encode(&ExecResult::Failed(error.to_string()))?)
                .await;
        }
    };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let code = tokio::select! {
        code = &mut child.exit => code.unwrap_or(255),
        never = collect(&mut child.stdout, &mut stdout) => match never {},
        never = collect(&mut child.stderr, &mut stderr) => match never {},
        () = hang_up(&mut stream) => {
            container.children.kill_group(child.pid);
            return Ok(());
        }
    };
    children::drain(&child.stdout, |bytes| keep(&mut stdout, bytes));
    children::drain(&child.stderr, |bytes| keep(&mut stderr, bytes));
    stream.write_all(&[record::encode(&ExecResult::Exited(code))?, stdout, stderr].concat()).await
}

async fn collect(pipe: &mut Receiver, output: &mut Vec<u8>) -> Infallible {
    let mut buffer = vec![0; 4096];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        keep(output, &buffer[..count]);
    }
    std::future::pending().await
}

fn keep(output: &mut Vec<u8>, bytes: &[u8]) {
    output.extend_from_slice(&bytes[..bytes.len().min(MAX_OUTPUT - output.len())]);
}
