//! Pod sources on one replayed stream. Each consumer is a process that prints a line for each event.

mod consumers;
mod lookups;
mod pod;
mod server;
mod socket;

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
pub(crate) use consumers::consume;
use pod::Templates;
use serde_json::json;
use server::Server;
use tempfile::NamedTempFile;

use crate::{
    options::Scale,
    process::Owned,
    results::{
        COMPACT, Measure, POD_SOURCE, Recorder, Results, WATCH_COMPACT, WATCH_JSON, WATCHER,
    },
};

const NODE_NAME: &str = "node-1";
const PATIENCE: Duration = Duration::from_secs(120);
/// Events are sent in batches, of which so many may be unanswered. That is fewer events than a
/// subscriber's channel holds, so none merge, and every consumer has to print each.
const BATCH: usize = 32;
const BATCHES_AHEAD: usize = 3;

pub(crate) fn measure(podwright: &Path, scale: &Scale, results: &mut Results) {
    let templates = &Templates::new();
    let sizes = (0..templates.shapes()).map(|pod| templates.render(pod, 0).len().to_string());
    let sizes = sizes.collect::<Vec<_>>().join(", ");
    results.setup.push(format!("The sources read pods of {sizes} bytes, in equal numbers"));
    for column in [POD_SOURCE, COMPACT, WATCH_JSON, WATCH_COMPACT, WATCHER, "kubectl"] {
        let mut out = results.column(column);
        out.announce("replaying pods");
        let start = |pods| Replay::start(column, podwright, templates, pods);
        let outcome = measure_consumer(&start, templates.shapes(), scale, &mut out);
        out.check("the source alone", outcome);
    }
    socket::measure(podwright, templates, scale, results);
    lookups::measure(scale, results);
}

fn measure_consumer<'a>(
    start: &dyn Fn(usize) -> Result<Replay<'a>>,
    shapes: usize,
    scale: &Scale,
    out: &mut Recorder<'_>,
) -> Result<()> {
    // With one pod of each shape, and the same events: the memory that does not depend on the pods.
    let mut few = start(shapes)?;
    (0..scale.rounds).try_for_each(|_| few.flood(scale.flood_events).map(drop))?;
    let overhead = few.memory()?;
    drop(few);

    for &pods in scale.source_pods {
        let mut start = || {
            let replay = start(pods)?;
            out.add(Measure::SourceList, pods, replay.list_time.as_secs_f64() / pods as f64);
            anyhow::Ok(replay)
        };
        (1..scale.rounds).try_for_each(|_| start().map(drop))?;
        let mut replay = start()?;
        for _ in 0..scale.rounds {
            let taken = replay.flood(scale.flood_events)?;
            out.add(Measure::SourceRate, pods, scale.flood_events as f64 / taken.as_secs_f64());
        }
        for _ in 0..scale.single_events {
            std::thread::sleep(Duration::from_millis(2));
            out.add(Measure::SourceLatency, pods, replay.flood(1)?.as_secs_f64());
        }
        let memory = replay.memory()?;
        for (at, measure) in [Measure::SourceMemory, Measure::SourcePeak].into_iter().enumerate() {
            out.add(measure, pods, (memory[at] - overhead[at]) / (pods - shapes) as f64);
        }
    }
    Ok(())
}

/// One consumer that has listed its pods, and its open watch.
struct Replay<'a> {
    consumer: Owned,
    lines: BufReader<UnixStream>,
    watch: TcpStream,
    templates: &'a Templates,
    pods: usize,
    events_sent: usize,
    /// From the request for the pods to the line for the last one.
    list_time: Duration,
}

impl<'a> Replay<'a> {
    fn start(
        column: &str,
        podwright: &Path,
        templates: &'a Templates,
        pods: usize,
    ) -> Result<Self> {
        let server = Server::start((0..pods).map(|pod| templates.render(pod, 0)).collect())?;
        // Unlike a pipe, a socket can time out.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let kubeconfig = kubeconfig(&server.url)?;
        let child = command(column, podwright, &server.url)?
            .env("KUBECONFIG", kubeconfig.path())
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs))
            .spawn();
        let (consumer, mut lines) =
            (Owned(child.context("cannot start it")?), BufReader::with_capacity(256 << 10, ours));
        // `podwright watch` prints the first ADD as one line.
        read_lines(
            &mut lines,
            if matches!(column, WATCH_JSON | WATCH_COMPACT) { 1 } else { pods },
        )?;
        let listed = Instant::now();
        let (asked, watch) = server.into_watch()?;
        Ok(Self {
            consumer,
            lines,
            watch,
            templates,
            pods,
            events_sent: 0,
            list_time: listed - asked,
        })
    }

    /// Its data now, and all of its memory at its peak.
    fn memory(&self) -> Result<[f64; 2]> {
        Ok([self.consumer.process().anonymous_rss()?, self.consumer.process().peak_rss()?])
    }

    /// Sends changes to one pod after another, as fast as the consumer takes them, and returns the
    /// time to its last line. It must print every one.
    fn flood(&mut self, events: usize) -> Result<Duration> {
        let numbers = self.events_sent + 1..=self.events_sent + events;
        self.events_sent += events;
        let pods = numbers.map(|number| self.templates.render(number % self.pods, number));
        let lines: Vec<_> = pods.map(|pod| server::event("MODIFIED", &pod)).collect();
        let batches: Vec<_> = lines.chunks(BATCH).map(<[_]>::concat).collect();
        let (begun, mut unanswered) = (Instant::now(), events);
        for (number, batch) in batches.iter().enumerate() {
            if number >= BATCHES_AHEAD {
                read_lines(&mut self.lines, BATCH)?;
                unanswered -= BATCH;
            }
            self.watch.write_all(batch.as_bytes())?;
        }
        read_lines(&mut self.lines, unanswered).map(|()| begun.elapsed())
    }
}

fn kubeconfig(server: &str) -> Result<NamedTempFile> {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "bench",
        "clusters": [{"name": "bench", "cluster": {"server": server}}],
        "users": [{"name": "bench", "user": {}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
    });
    let file = NamedTempFile::new()?;
    serde_json::to_writer(&file, &config)?;
    Ok(file)
}

fn command(column: &str, podwright: &Path, server: &str) -> Result<Command> {
    let (this, selector) = (env::current_exe()?, format!("spec.nodeName={NODE_NAME}"));
    let consume = |consumer| (&*this, vec!["--consume", consumer, "--server", server]);
    let watch = |format| (podwright, vec!["watch", "--node", NODE_NAME, "-o", format]);
    let (program, arguments) = match column {
        POD_SOURCE => consume("pod-source"),
        COMPACT => consume("compact"),
        WATCHER => consume("watcher"),
        WATCH_JSON => watch("json"),
        WATCH_COMPACT => watch("compact"),
        _ => (
            "kubectl".as_ref(),
            vec!["get", "pods", "-A", "-w", "-oname", "--field-selector", &selector],
        ),
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

fn read_lines(lines: &mut impl BufRead, count: usize) -> Result<()> {
    for seen in 0..count {
        let length =
            lines.skip_until(b'\n').with_context(|| format!("after {seen} of {count} events"))?;
        ensure!(length > 0, "it ended after {seen} of {count} events");
    }
    Ok(())
}
