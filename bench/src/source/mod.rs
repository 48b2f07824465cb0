//! Pod sources on one replayed stream. Each consumer is a process that prints a line for each event.

mod consumers;
mod lookups;
mod pod;
mod server;

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
pub(crate) use consumers::{Consumer, consume};
use pod::Template;
use server::Server;

use crate::{
    options::Scale,
    process::Owned,
    results::{Measure, POD_SOURCE, Recorder, Results, WATCHER},
};

const NODE_NAME: &str = "node-1";
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn measure(scale: &Scale, results: &mut Results) {
    let template = Template::new();
    results.setup.push(format!("The sources read pods of {} bytes", template.render(0, 0).len()));
    for column in [POD_SOURCE, WATCHER, "kubectl"] {
        let mut out = results.column(column);
        out.announce("replaying pods");
        let outcome = measure_consumer(column, &template, scale, &mut out);
        out.check("the source alone", outcome);
    }
    lookups::measure(scale, results);
}

fn measure_consumer(
    column: &str,
    template: &Template,
    scale: &Scale,
    out: &mut Recorder<'_>,
) -> Result<()> {
    // With one pod, and the same events: all the memory that does not depend on the pods.
    let mut alone = Replay::start(column, template, 1)?;
    alone.flood(scale.flood_events)?;
    let overhead = alone.consumer.process().anonymous_rss()?;
    drop(alone);

    for &pods in scale.source_pods {
        let mut start = || {
            let replay = Replay::start(column, template, pods)?;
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
        let memory = replay.consumer.process().anonymous_rss()? - overhead;
        out.add(Measure::SourceMemory, pods, memory / (pods - 1) as f64);
    }
    Ok(())
}

/// One consumer that has listed its pods, and its open watch.
struct Replay<'a> {
    consumer: Owned,
    lines: BufReader<UnixStream>,
    watch: TcpStream,
    template: &'a Template,
    pods: usize,
    events_sent: usize,
    /// From the request for the pods to the line for the last one.
    list_time: Duration,
}

impl<'a> Replay<'a> {
    fn start(column: &str, template: &'a Template, pods: usize) -> Result<Self> {
        let server = Server::start((0..pods).map(|pod| template.render(pod, 0)).collect())?;
        // Unlike a pipe, a socket can time out.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let child = command(column, &server.url)?
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs))
            .spawn();
        let (consumer, mut lines) =
            (Owned(child.context("cannot start it")?), BufReader::new(ours));
        read_lines(&mut lines, pods)?;
        let listed = Instant::now();
        let (asked, watch) = server.into_watch()?;
        Ok(Self {
            consumer,
            lines,
            watch,
            template,
            pods,
            events_sent: 0,
            list_time: listed - asked,
        })
    }

    /// Sends changes to one pod after another, as fast as the consumer takes them, and returns the
    /// time to its last line. It must print every one.
    fn flood(&mut self, events: usize) -> Result<Duration> {
        let numbers = self.events_sent + 1..=self.events_sent + events;
        self.events_sent += events;
        let pods = numbers.map(|number| self.template.render(number % self.pods, number));
        let stream: String = pods.map(|pod| server::event("MODIFIED", &pod)).collect();
        let (watch, lines) = (&mut self.watch, &mut self.lines);
        if events == 1 {
            let begun = Instant::now();
            watch.write_all(stream.as_bytes())?;
            return read_lines(lines, 1).map(|()| begun.elapsed());
        }
        std::thread::scope(|threads| {
            let begun = Instant::now();
            threads.spawn(|| watch.write_all(stream.as_bytes()));
            read_lines(lines, events).map(|()| begun.elapsed())
        })
    }
}

fn command(column: &str, server: &str) -> Result<Command> {
    let consumer = match column {
        POD_SOURCE => "pod-source",
        WATCHER => "watcher",
        _ => {
            let mut kubectl = Command::new("kubectl");
            kubectl.args(["--kubeconfig=/dev/null", "--server", server, "get", "pods"]);
            kubectl.args(["--all-namespaces", "--watch", "--output=name"]);
            kubectl.arg(format!("--field-selector=spec.nodeName={NODE_NAME}"));
            return Ok(kubectl);
        }
    };
    let mut this = Command::new(env::current_exe()?);
    this.args(["--consume", consumer, "--server", server]);
    Ok(this)
}

fn read_lines(lines: &mut impl BufRead, count: usize) -> Result<()> {
    for seen in 0..count {
        let length =
            lines.skip_until(b'\n').with_context(|| format!("after {seen} of {count} events"))?;
        ensure!(length > 0, "it ended after {seen} of {count} events");
    }
    Ok(())
}
