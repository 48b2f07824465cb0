//! Answers the agent.

use std::{cell::OnceCell, io, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use nix::libc::SIGKILL;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::watch,
    time::sleep,
};

use super::{
    container::Container,
    exec::{exec, hang_up},
    running::Running,
    session,
};
use crate::{control::Request, record};

/// Linux starts no program with more arguments than fit in this.
const MAX_REQUEST: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Starting,
    Running,
    /// The end is on record.
    Ended,
}

async fn reached(phase: &watch::Sender<Phase>, wanted: Phase) {
    let _has_a_sender = phase.subscribe().wait_for(|phase| *phase >= wanted).await.is_ok();
}

/// Returns once the container has ended, and the last answer is sent. It takes calls all the while:
/// left in the socket's queue, they would fill it, and the agent's next would block.
pub(super) async fn serve<C: Container>(
    listener: UnixListener,
    running: &OnceCell<Running<'_, C>>,
    phase: &watch::Sender<Phase>,
) {
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => answers.push(answer(stream, running, phase)),
                // Out of descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(_hung_up) = answers.next() => {}
            () = reached(phase, Phase::Ended) => break,
        }
    }
    drop(listener);
    answers.count().await;
}

async fn answer<C: Container>(
    stream: UnixStream,
    running: &OnceCell<Running<'_, C>>,
    phase: &watch::Sender<Phase>,
) -> io::Result<()> {
    let (mut stream, mut line) = (BufReader::with_capacity(512, stream), Vec::new());
    (&mut stream).take(MAX_REQUEST).read_until(b'\n', &mut line).await?;
    let request = record::decode(&line)?;
    reached(phase, Phase::Running).await;
    let Some(running) = running.get() else { return Ok(()) };
    let until_end = async {
        match request {
            Request::AwaitEnd => {}
            Request::Stop { grace_millis } => {
                if grace_millis > 0 {
                    running.signal(running.options.stop_signal);
                    sleep(Duration::from_millis(grace_millis)).await;
                }
                running.signal(SIGKILL);
            }
            _ => return,
        }
        hang_up(&mut stream).await;
    };
    // The closing of the connection announces the end.
    tokio::select! {
        biased;
        () = reached(phase, Phase::Ended) => return Ok(()),
        () = until_end => {}
    }
    // Boxed, since most connections only wait.
    match request {
        Request::Exec { command } => Box::pin(exec(stream, running, &command)).await,
        Request::Session { command, streams } => {
            Box::pin(session::serve(stream, running, command.as_deref(), streams)).await
        }
        _ => Ok(()),
    }
}
