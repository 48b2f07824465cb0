//! The supervisor's end of exec and attach.

use std::io;

use podwright_runtime::{SessionInput, SessionOutput, Streams};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, Chain, Interest},
    net::{
        UnixStream,
        unix::{ReadHalf, WriteHalf},
    },
};

use super::{
    child::{Child, Input},
    container::Container,
    running::Running,
};
use crate::frames::{Frame, GREETING};

/// What was read along with the request, and then the socket.
struct FromClient<'a>(Chain<&'a [u8], ReadHalf<'a>>);

struct ToClient<'a>(WriteHalf<'a>, Streams);

/// How a client's input ends.
#[derive(PartialEq)]
enum InputEnd {
    Closed,
    HungUp,
}

pub(super) async fn serve<C: Container>(
    stream: BufReader<UnixStream>,
    running: &Running<'_, C>,
    command: Option<&[String]>,
    streams: Streams,
) -> io::Result<()> {
    if running.has_ended() {
        return Ok(());
    }
    let (early, mut stream) = (stream.buffer().to_vec(), stream.into_inner());
    let (from, to) = stream.split();
    let (from, mut to) = (FromClient((&early[..]).chain(from)), ToClient(to, streams));
    to.0.write_u8(GREETING).await?;
    match command {
        Some(command) => exec(from, to, running, command).await,
        None => attach(from, to, running).await,
    }
}

async fn exec<C: Container>(
    mut from: FromClient<'_>,
    mut to: ToClient<'_>,
    &Running { container, children, .. }: &Running<'_, C>,
    command: &[String],
) -> io::Result<()> {
    let started = Child::spawn(container, children, Some(command), to.1.stdin, to.1.tty).await;
    let (Child { pid, input, mut output }, mut exit) = match started {
        Ok(started) => started,
        Err(why) => return to.send(SessionOutput::Failed(why.to_string())).await,
    };
    let feed = async {
        while from.feed(&input).await == InputEnd::Closed {
            input.close();
        }
    };
    let answer = async {
        let code = loop {
            tokio::select! {
                code = &mut exit => break code.unwrap_or(255),
                output = output.next() => to.send(output).await?,
            }
        };
        for output in output.rest().chain([SessionOutput::Exited(code)]) {
            to.send(output).await?;
        }
        Ok(())
    };
    let answered = tokio::select! {
        answered = answer => answered,
        () = feed => Ok(()),
    };
    children.kill_group(pid);
    answered
}

/// As under containerd, the end of a client's input ends either the process's or the session.
async fn attach<C>(
    mut from: FromClient<'_>,
    mut to: ToClient<'_>,
    running: &Running<'_, C>,
) -> io::Result<()> {
    let (has_stdin, mut outputs) = (to.1.stdin && running.options.stdin, running.attach());
    let closes_stdin = has_stdin && running.options.stdin_once && !running.options.tty;
    let feed = async {
        while from.feed(&running.input).await == InputEnd::Closed && (closes_stdin || !has_stdin) {
            if closes_stdin {
                running.input.close();
            }
        }
    };
    let mut feed = std::pin::pin!(feed);
    let answer = async {
        loop {
            tokio::select! {
                () = &mut feed => return to.send(SessionOutput::Exited(0)).await,
                output = outputs.recv() => match output {
                    Some(output) => to.send(output).await?,
                    None => return Ok(()),
                }
            }
        }
    };
    let answered = answer.await;
    if closes_stdin {
        running.input.close();
    }
    answered
}

impl FromClient<'_> {
    async fn feed(&mut self, input: &Input) -> InputEnd {
        while let Ok(frame) = SessionInput::read(&mut self.0).await {
            match frame {
                SessionInput::Stdin(bytes) => tokio::select! {
                    biased;
                    () = input.write(&bytes) => {}
                    // It is ready once the peer has gone, even with input left unread.
                    _ = self.0.get_ref().1.ready(Interest::PRIORITY) => break,
                },
                SessionInput::CloseStdin => return InputEnd::Closed,
                SessionInput::Resize { width, height } => input.resize(width, height),
            }
        }
        InputEnd::HungUp
    }
}

impl ToClient<'_> {
    async fn send(&mut self, output: SessionOutput) -> io::Result<()> {
        match output {
            SessionOutput::Stdout(_) if !self.1.stdout => Ok(()),
            SessionOutput::Stderr(_) if !self.1.stderr => Ok(()),
            _ => self.0.write_all(&output.encode()).await,
        }
    }
}
