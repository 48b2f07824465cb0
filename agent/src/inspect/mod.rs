//! `podwright pods`, `describe`, `logs` and `lookup`: a running agent's pods, without kubectl.

mod cause;
mod changes;
pub(crate) mod describe;
pub(crate) mod logs;
pub(crate) mod lookup;
pub(crate) mod pods;
mod selection;
mod selector;
mod summary;
mod table;
mod yaml;

use std::{
    io::{self, ErrorKind, Write},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use podwright_config::empty_flag::{self, OptionalPath, OrEmpty};
use podwright_core::text::printable;
use serde_json::Value;
use tokio::{net::UnixStream, time::timeout};

pub(crate) use self::summary::Summary;
use crate::{logging, socket};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, clap::Args)]
struct Agent {
    /// The agent's root folder [default: as for `podwright run`]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    root_dir: OptionalPath,
}

impl Agent {
    async fn get(&self, path: &str) -> Result<Incoming> {
        let root_dir = podwright_config::resolve_root_dir(self.root_dir.as_deref())?;
        let stream = socket::connect(&socket::agents(&root_dir)).await.map_err(|error| {
            let folder = root_dir.display();
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    anyhow!("no agent is running in {folder}; start one, or change --root-dir")
                }
                ErrorKind::PermissionDenied => {
                    anyhow!("only the user who runs the agent in {folder} may ask it; try sudo")
                }
                _ => anyhow!("cannot reach the agent in {folder}: {error}"),
            }
        })?;
        let response = request(stream, path, TIMEOUT).await?;
        if !response.status().is_success() {
            bail!("{}", String::from_utf8_lossy(&response.collect().await?.to_bytes()));
        }
        Ok(response.into_body())
    }

    async fn json(&self, path: &str) -> Result<Value> {
        let body = self.get(path).await?.collect().await?.to_bytes();
        serde_json::from_slice(&body).context("the agent's answer cannot be decoded")
    }
}

async fn request(stream: UnixStream, path: &str, patience: Duration) -> Result<Response<Incoming>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header("host", "localhost").body(String::new())?;
    let response = timeout(patience, sender.send_request(request)).await;
    Ok(response.context("the agent does not answer")??)
}

/// Returns whether anyone is still reading.
pub(crate) fn print(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// A line on stderr, where it does not get in the way of a pipe.
fn remark(line: &str) {
    logging::say(&printable(line));
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn full_name(pod: &Value) -> (&str, &str) {
    (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}
