//! The pods socket of `podwright observe`, on the same replayed stream.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{NODE_NAME, PATIENCE, Replay, kubeconfig, pod::Templates, server::Server};
use crate::{
    options::Scale,
    process::Owned,
    results::{Measure, Recorder, Results, SOCKET},
};

pub(super) fn measure(podwright: &Path, pods: &Templates, scale: &Scale, results: &mut Results) {
    let mut out = results.column(SOCKET);
    out.announce("replaying pods");
    let mut sizes = scale.source_pods.iter();
    let outcome = sizes.try_for_each(|&size| measure_at(size, podwright, pods, scale, &mut out));
    out.check("the pods socket", outcome);
}

fn measure_at(
    pods: usize,
    podwright: &Path,
    templates: &Templates,
    scale: &Scale,
    out: &mut Recorder<'_>,
) -> Result<()> {
    let server = Server::start((0..pods).map(|pod| templates.render(pod, 0)).collect())?;
    let (folder, kubeconfig) = (tempfile::tempdir()?, kubeconfig(&server.url)?);
    let socket = folder.path().join("pods.sock");
    let mut observe = Command::new(podwright);
    observe
        .args(["observe", "--log-level=warn", "--node", NODE_NAME, "--pods-socket"])
        .arg(&socket);
    let consumer = Owned(observe.env("KUBECONFIG", kubeconfig.path()).spawn()?);
    let (_, watch) = server.into_watch()?;

    let (lines, first) = open_watch(&socket, "compact")?;
    let first: Value = serde_json::from_str(&first)?;
    let id = |pod: &Value| {
        pod["containers"].as_array()?.iter().find_map(|it| Some(it["id"].as_str()?.to_owned()))
    };
    let ids = Vec::from_iter(first["pods"].as_array().into_iter().flatten().filter_map(id));
    ensure!(ids.len() == pods, "only {} of {pods} pods have a container", ids.len());
    let mut connection = connect(&socket)?;
    // A prime stride reaches all over the pods, so that they are not in the processor's cache.
    for id in ids.iter().cycle().step_by(7919 % pods).take(scale.flood_events) {
        let (request, begun) = (format!("GET /v1/lookup?container={id} HTTP/1.1"), Instant::now());
        let (status, answer) = ask(&mut connection, &request)?;
        out.add(Measure::SocketLookup, pods, begun.elapsed().as_secs_f64());
        ensure!(status.contains(" 200 "), "a lookup got {status}: {answer}");
    }

    let list_time = Duration::ZERO;
    let mut replay = Replay { consumer, lines, watch, templates, pods, events_sent: 0, list_time };
    for (view, measure) in [("compact", Measure::SocketViewRate), ("whole", Measure::SocketRate)] {
        replay.lines = open_watch(&socket, view)?.0;
        for _ in 0..scale.rounds {
            let taken = replay.flood(scale.flood_events)?;
            out.add(measure, pods, scale.flood_events as f64 / taken.as_secs_f64());
        }
    }
    Ok(())
}

fn connect(socket: &Path) -> Result<BufReader<UnixStream>> {
    let stream = UnixStream::connect(socket).context("the observer serves no socket")?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(BufReader::with_capacity(256 << 10, stream))
}

/// Also gives the first line. In HTTP/1.0 the stream is not chunked, so its lines can be counted.
fn open_watch(socket: &Path, view: &str) -> Result<(BufReader<UnixStream>, String)> {
    let begun = Instant::now();
    loop {
        let mut lines = connect(socket)?;
        let (status, first) = ask(&mut lines, &format!("GET /v1/watch?view={view} HTTP/1.0"))?;
        if status.contains(" 200 ") {
            return Ok((lines, first));
        }
        // The server has waited a second for its list.
        ensure!(status.contains(" 503 ") && begun.elapsed() < PATIENCE, "a watch got {status}");
    }
}

/// The status line, and the first line of the body.
fn ask(connection: &mut BufReader<UnixStream>, request: &str) -> Result<(String, String)> {
    connection.get_mut().write_all(format!("{request}\r\n\r\n").as_bytes())?;
    let mut lines = connection.lines();
    let mut next = || anyhow::Ok(lines.next().context("the observer has closed the socket")??);
    let status = next()?;
    while !next()?.is_empty() {}
    Ok((status, next()?))
}
