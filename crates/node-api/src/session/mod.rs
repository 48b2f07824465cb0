//! exec, attach and port-forward.
//!
//! `upgrade`, `websocket`, `channels`, `spdy` and `remote_command` are the protocols, and know
//! nothing of a runtime. `proxy` reaches a runtime's streaming server, and `bridge` carries a session
//! to it. `server` takes its place for a runtime that has none.

mod bridge;
mod channels;
mod proxy;
mod remote_command;
mod server;
mod spdy;
mod upgrade;
mod websocket;

use std::sync::Arc;

#[cfg(test)]
pub(crate) use bridge::relay;
use pod_manager::{
    PodSnapshot,
    runtime::{RunState, Runtime, StreamRequest, Streams},
};
use podwright_core::containers;

use crate::{
    connection::{Answer, Request},
    reply::Problem,
    route::Session,
};

pub(crate) async fn open(
    runtime: &Arc<dyn Runtime>,
    wanted: StreamRequest,
    request: Request,
) -> Result<Answer, Problem> {
    if !request.headers().contains_key(hyper::header::UPGRADE) {
        return Err(Problem::bad_request("Upgrade request required"));
    }
    if let Some(streaming) = runtime.streaming() {
        return proxy::open(streaming, &wanted, request).await;
    }
    if runtime.sessions().is_some() {
        // A client opens the streams that it asked for, whatever the container has.
        let query = request.uri().query().unwrap_or_default();
        let asked = streams(query, is_set(query, "tty")).unwrap_or_default();
        return server::open(runtime.clone(), wanted, asked, request);
    }
    let name = runtime.status().await.map_or_else(|_| "container".into(), |it| it.name);
    let why = format!("the {name} runtime does not support exec, attach or port-forward");
    Err(Problem::internal(why))
}

/// What to ask of the runtime.
pub(crate) fn describe(
    pod: &PodSnapshot,
    session: Session<'_>,
    query: &str,
) -> Result<StreamRequest, Problem> {
    let running = |name: &str| {
        let run = pod.observed.newest_run(name).filter(|run| run.state == RunState::Running);
        let missing = || Problem::internal(format!("container not found ({name:?})"));
        run.map(|run| run.id.clone()).ok_or_else(missing)
    };
    Ok(match session {
        Session::Exec(name) => {
            let streams = streams(query, is_set(query, "tty"))?;
            StreamRequest::exec(running(name)?, values(query, "command").collect(), streams)
        }
        // The terminal was made, or not, when the container started: the client has no say.
        Session::Attach(name) => {
            let tty = containers::find(&pod.pod, name).is_some_and(|(_, it)| it.tty == Some(true));
            let streams = streams(query, tty)?;
            StreamRequest::attach(running(name)?, streams)
        }
        Session::PortForward => {
            let sandbox = pod.observed.ready_sandbox();
            let sandbox = sandbox.ok_or_else(|| Problem::internal("the pod is not running"))?;
            StreamRequest::port_forward(sandbox.id.clone(), ports(query)?)
        }
    })
}

fn values(query: &str, name: &str) -> impl Iterator<Item = String> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    pairs.filter(move |(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn is_set(query: &str, name: &str) -> bool {
    values(query, name).next().is_some_and(|value| value == "1")
}

fn streams(query: &str, tty: bool) -> Result<Streams, Problem> {
    let [stdin, stdout, stderr] = ["input", "output", "error"].map(|name| is_set(query, name));
    // A terminal has a single output.
    let stderr = stderr && !tty;
    if !(stdin || stdout || stderr) {
        return Err(Problem::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    Ok(Streams { stdin, stdout, stderr, tty })
}

fn ports(query: &str) -> Result<Vec<u16>, Problem> {
    let mut ports = Vec::new();
    for list in values(query, "port") {
        for text in list.split(',') {
            let invalid = || Problem::bad_request(format!("unable to parse {text:?} as a port"));
            ports.push(text.parse().ok().filter(|port| *port > 0).ok_or_else(invalid)?);
        }
    }
    Ok(ports)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_query() {
        let query = "command=sh&command=&command=a+%26%20b&input=1&output=0&error=1";
        assert_eq!(values(query, "command").collect::<Vec<_>>(), ["sh", "", "a & b"]);
        let expected = Streams { stdin: true, stdout: false, stderr: true, tty: false };
        assert_eq!(streams(query, false), Ok(expected));
        assert!(streams("error=1", true).is_err());
        assert_eq!(ports("port=80%2C81&port=82"), Ok(vec![80, 81, 82]));
        for query in ["port=", "port=0", "port=65536", "port=http"] {
            assert!(ports(query).is_err(), "{query}");
        }
    }
}
