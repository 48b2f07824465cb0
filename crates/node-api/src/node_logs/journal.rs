//! Reads systemd's journal through `journalctl`, with no shell.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt};
use hyper::StatusCode;
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::Command,
    sync::{Semaphore, mpsc},
    time::timeout,
};

use crate::reply::Problem;

/// For a whole run, with the wait for the client.
const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const MAX_RUNS: usize = 4;
const PIECE: usize = 32 << 10;

pub(super) struct Journal {
    program: &'static str,
    turns: Arc<Semaphore>,
}

impl Journal {
    pub(super) fn new(program: &'static str) -> Self {
        Self { program, turns: Arc::new(Semaphore::new(MAX_RUNS)) }
    }

    /// Those of the names under which a service has logged. None has on a node without a journal.
    pub(super) async fn units_among<'a>(
        &self,
        names: &'a [String],
    ) -> Result<Vec<&'a String>, Problem> {
        let listed = self.run(vec!["--field=_SYSTEMD_UNIT".into()])?.try_concat().await;
        let listed = match listed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other.map_err(|why| Problem::internal(format!("journalctl failed: {why}")))?,
        };
        let listed = String::from_utf8_lossy(&listed);
        let services = listed.lines().filter_map(|unit| unit.strip_suffix(".service"));
        let is_listed =
            |name: &&String| services.clone().any(|it| it == name.trim_end_matches(".service"));
        Ok(names.iter().filter(is_listed).collect())
    }

    pub(super) fn read(
        &self,
        units: &[&String],
        options: &[String],
    ) -> Result<impl Stream<Item = io::Result<Vec<u8>>> + use<>, Problem> {
        let fixed = ["--utc", "--no-pager", "--output=short-precise"].map(String::from);
        let units = units.iter().map(|unit| format!("--unit={unit}"));
        self.run(fixed.into_iter().chain(units).chain(options.iter().cloned()).collect())
    }

    /// Its output and its complaints. It is killed when the stream is dropped or time is up.
    pub(super) fn run(
        &self,
        arguments: Vec<String>,
    ) -> Result<impl Stream<Item = io::Result<Vec<u8>>> + use<>, Problem> {
        let busy =
            |_| Problem(StatusCode::TOO_MANY_REQUESTS, format!("{MAX_RUNS} queries are under way"));
        let turn = self.turns.clone().try_acquire_owned().map_err(busy)?;
        let (program, (pieces, receiver)) = (self.program, mpsc::channel(1));
        let copy = async move {
            let (_turn, (output, input)) = (turn, io::pipe()?);
            let _killed_on_drop = Command::new(program)
                .args(arguments)
                .stdin(Stdio::null())
                .stdout(input.try_clone()?)
                .stderr(input)
                .kill_on_drop(true)
                .spawn()?;
            let mut output = pipe::Receiver::from_owned_fd(output.into())?;
            loop {
                let mut piece = Vec::with_capacity(PIECE);
                let length = tokio::select! {
                    read = output.read_buf(&mut piece) => read?,
                    () = pieces.closed() => 0,
                };
                if length == 0 || pieces.send(piece).await.is_err() {
                    return Ok(());
                }
            }
        };
        // A task, since a client that stalls does not poll the stream.
        let task = tokio::spawn(async { timeout(PATIENCE, copy).await? });
        Ok(crate::pipe::pieces(receiver, task))
    }
}
