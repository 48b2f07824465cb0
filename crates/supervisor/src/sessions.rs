//! The agent's end of the commands and sessions that a supervisor serves.

use std::{io, time::Duration};

use futures_util::{StreamExt, sink, stream};
use podwright_runtime::{ExecOutput, RuntimeError, Session, SessionInput, SessionOutput, Streams};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::OwnedWriteHalf,
    time::timeout,
};

use crate::{
    control::{self, ExecResult, Request},
    frames::Frame,
    pods::{PATIENCE, Pods, failed, late},
    record,
    store::Backend,
};

const NOT_RUNNING: &str = "the container is not running";

impl<B: Backend> Pods<B> {
    /// As [`Runtime::exec`](podwright_runtime::Runtime::exec).
    pub async fn exec(
        &self,
        id: &str,
        command: &[String],
        limit: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        let (entry, request) = (self.container(id)?, Request::Exec { command: command.to_vec() });
        let answer = timeout(limit.unwrap_or(Duration::MAX), control::ask(&entry.folder, &request));
        let mut answer = answer.await.map_err(|_| late("the command"))?.unwrap_or_default();
        let line_end = answer.iter().position(|byte| *byte == b'\n');
        let output = answer.split_off(line_end.ok_or_else(|| failed(NOT_RUNNING))? + 1);
        match record::decode(&answer).map_err(failed)? {
            ExecResult::Exited(exit_code) => Ok(ExecOutput { exit_code, output }),
            ExecResult::Failed(why) => Err(failed(why)),
        }
    }

    /// A session with a new process or, without a command, with the container's first.
    pub async fn session(
        &self,
        id: &str,
        command: Option<&[String]>,
        streams: Streams,
    ) -> Result<Session, RuntimeError> {
        let entry = self.container(id)?;
        let request = Request::Session { command: command.map(Vec::from), streams };
        let mut stream =
            control::send(&entry.folder, &request).await.map_err(|_| failed(NOT_RUNNING))?;
        let greeting = timeout(PATIENCE, stream.read_u8()).await;
        greeting.map_err(|_| late("the container's supervisor"))?.map_err(|_| {
            failed(format!("{NOT_RUNNING}, or was started by a release that had no sessions"))
        })?;
        let (from, to) = stream.into_split();
        let read = async |mut from| Some((SessionOutput::read(&mut from).await.ok()?, from));
        let output = stream::unfold(BufReader::new(from), read).boxed();
        Ok(Session { input: Box::pin(sink::unfold(to, send)), output })
    }
}

async fn send(mut to: OwnedWriteHalf, input: SessionInput) -> io::Result<OwnedWriteHalf> {
    to.write_all(&input.encode()).await.map(|()| to)
}
