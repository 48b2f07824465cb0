//! `podwright logs`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use k8s_openapi::jiff::Timestamp;
use podwright_core::text::is_printable;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{Agent, full_name, items, print, remark, selection::Selection, text};

/// Each takes one of the agent's connections.
const MAX_FOLLOWED: usize = 128;
/// Among several logs, a line that is longer is printed in parts.
const MAX_LINE: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The pod, as NAME or pod/NAME. A static pod's name may be given without the node's.
    #[arg(required_unless_present = "selector", conflicts_with = "selector")]
    pod: Option<String>,
    /// The same as --container
    #[arg(value_name = "CONTAINER", conflicts_with_all = ["container", "all_containers"])]
    its_container: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// The container [default: as for kubectl]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Every container of the pod
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Go on printing until the container ends
    #[arg(short, long)]
    follow: bool,
    /// The log of the container's previous run
    #[arg(short, long)]
    previous: bool,
    /// Only the last lines, or all of them with -1 [default: -1, or 10 with --selector]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    tail: Option<i64>,
    /// Only the lines of this last stretch of time, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = crate::observe::duration)]
    since: Option<Duration>,
    /// Only the lines from this time on, such as 2026-01-02T15:04:05Z
    #[arg(long, value_name = "TIME", conflicts_with = "since")]
    since_time: Option<Timestamp>,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
    /// Begin each line with its pod and container
    #[arg(long)]
    prefix: bool,
    #[command(flatten)]
    agent: Agent,
}

impl Args {
    fn query(&self) -> String {
        let Self { follow, previous, timestamps, .. } = self;
        let mut query = format!("follow={follow}&previous={previous}&timestamps={timestamps}");
        if let lines @ 0.. = self.tail.unwrap_or(if self.pod.is_some() { -1 } else { 10 }) {
            query += &format!("&tailLines={lines}");
        }
        if let Some(since) = self.since.filter(|since| !since.is_zero()) {
            query += &format!("&sinceSeconds={}", since.as_secs_f64().ceil() as u64);
        }
        if let Some(time) = self.since_time {
            query += &format!("&sinceTime={time}");
        }
        query
    }

    fn containers<'a>(&'a self, pod: &'a Value) -> Result<Vec<&'a str>> {
        if self.all_containers {
            return Ok(container_names(pod));
        }
        Ok(vec![find_container(pod, self.container.as_deref().or(self.its_container.as_deref()))?])
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let list = args.agent.json("/pods").await?;
    let pods = args.selection.choose(items(&list["items"]), args.pod.as_slice())?;
    if let (Some(name), [_, _, ..]) = (&args.pod, &pods[..]) {
        let namespaces = Vec::from_iter(pods.iter().map(|pod| full_name(pod).0)).join(", ");
        bail!("several pods are named {name:?}; pass -n with one of: {namespaces}");
    }
    let mut logs = Vec::new();
    for pod in pods {
        logs.extend(args.containers(pod)?.into_iter().map(|container| (full_name(pod), container)));
    }
    let (count, query) = (logs.len(), args.query());
    let copies = logs.into_iter().map(|((namespace, name), container)| {
        let prefix = if args.prefix { format!("[pod/{name}/{container}] ") } else { String::new() };
        let lines = (args.prefix || count > 1).then(|| Lines { prefix, unfinished: Vec::new() });
        let path = format!("/containerLogs/{namespace}/{name}/{container}?{query}");
        copy(args.agent.clone(), path, lines)
    });
    // A container that has not started must not hide the logs of the others.
    let mut failed = 0_usize;
    let mut goes_on = |copied: Result<bool>| match copied {
        Err(error) if count > 1 => {
            remark(&format!("{error:#}"));
            failed += 1;
            Ok(true)
        }
        other => other,
    };
    if count == 0 {
        remark("No pods.");
    } else if args.follow {
        ensure!(count <= MAX_FOLLOWED, "cannot follow {count} logs; the most is {MAX_FOLLOWED}");
        let mut copies = JoinSet::from_iter(copies);
        while let Some(joined) = copies.join_next().await {
            if !goes_on(joined?)? {
                break;
            }
        }
    } else {
        for copy in copies {
            if !goes_on(copy.await)? {
                break;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {count} logs cannot be read");
    Ok(())
}

/// Returns whether anyone is still reading.
async fn copy(agent: Agent, path: String, mut lines: Option<Lines>) -> Result<bool> {
    let mut body = agent.get(&path).await?;
    let mut guard = io::stdout().is_terminal().then(TerminalGuard::default);
    let mut show = |chunk: &[u8]| {
        let defused = guard.as_mut().map(|guard| guard.defuse(chunk));
        print(defused.as_ref().map_or(chunk, String::as_bytes))
    };
    while let Some(frame) = body.frame().await {
        let frame = frame.context("the agent stopped before the end of the log")?;
        let chunk = frame.into_data().unwrap_or_default();
        if !show(lines.as_mut().map(|lines| lines.take(&chunk)).as_deref().unwrap_or(&chunk))? {
            return Ok(false);
        }
    }
    show(&lines.map(|mut lines| lines.end_line()).unwrap_or_default())
}

/// Lets only whole lines through, so that those of several logs do not mix.
struct Lines {
    prefix: String,
    unfinished: Vec<u8>,
}

impl Lines {
    fn take(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut whole = Vec::new();
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(part);
            if part.ends_with(b"\n") || self.unfinished.len() > MAX_LINE {
                whole.extend(self.end_line());
            }
        }
        whole
    }

    fn end_line(&mut self) -> Vec<u8> {
        match &std::mem::take(&mut self.unfinished)[..] {
            [] => Vec::new(),
            [line @ .., b'\n'] | line => [self.prefix.as_bytes(), line, b"\n"].concat(),
        }
    }
}

fn container_names(pod: &Value) -> Vec<&str> {
    let lists = ["containers", "initContainers", "ephemeralContainers"].iter();
    lists.flat_map(|list| items(&pod["spec"][list])).map(|it| text(&it["name"])).collect()
}

fn find_container<'a>(pod: &'a Value, wanted: Option<&'a str>) -> Result<&'a str> {
    let names = container_names(pod);
    let default = text(&pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"]);
    match (wanted, &names[..]) {
        (Some(name), _) if names.contains(&name) => Ok(name),
        (Some(name), _) => {
            bail!("the pod has no container {name:?}; pass -c with one of: {}", names.join(", "))
        }
        (None, _) if names.contains(&default) => Ok(default),
        (None, [only]) => Ok(only),
        (None, _) => {
            let first = names.first().context("the pod has no container")?;
            remark(&format!("Defaulted container {first:?} out of: {}", names.join(", ")));
            Ok(first)
        }
    }
}

/// Keeps a log from steering the terminal.
#[derive(Default)]
struct TerminalGuard {
    /// The start of a character whose end has not come yet.
    unfinished: Vec<u8>,
}

impl TerminalGuard {
    fn defuse(&mut self, chunk: &[u8]) -> String {
        let mut bytes = [&self.unfinished, chunk].concat();
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |last| last.invalid());
        let is_cut = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.unfinished = bytes.split_off(bytes.len() - if is_cut { tail.len() } else { 0 });
        let is_unsafe = |c| !is_printable(c) && !matches!(c, '\n' | '\r' | '\t');
        String::from_utf8_lossy(&bytes).replace(is_unsafe, "?")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_container_is_chosen_as_by_kubectl() {
        let mut pod = json!({"spec": {"containers": [{"name": "a"}, {"name": "b"}]}});
        assert_eq!(find_container(&pod, None).unwrap(), "a");
        pod["metadata"] = json!({"annotations": {"kubectl.kubernetes.io/default-container": "b"}});
        assert_eq!(find_container(&pod, None).unwrap(), "b");
        assert!(find_container(&pod, Some("../a")).unwrap_err().to_string().ends_with("of: a, b"));
    }

    #[test]
    fn only_whole_lines_pass_wherever_the_chunks_end() {
        let log = b"one\n\ntwo\nthr";
        for size in 1..=log.len() {
            let mut lines = Lines { prefix: "> ".into(), unfinished: Vec::new() };
            let whole = Vec::from_iter(log.chunks(size).flat_map(|chunk| lines.take(chunk)));
            assert_eq!(
                (&whole[..], &lines.end_line()[..]),
                (&b"> one\n> \n> two\n"[..], &b"> thr\n"[..])
            );
        }
    }

    #[test]
    fn no_control_reaches_a_terminal_wherever_the_chunks_end() {
        let log = ["é\u{1b}[2J\u{9b}2J€\u{202e}\u{e0041}".as_bytes(), b"\x9b\xe2\t\n"].concat();
        for size in 1..=log.len() {
            let mut guard = TerminalGuard::default();
            let shown: String = log.chunks(size).map(|chunk| guard.defuse(chunk)).collect();
            assert_eq!(shown, "é?[2J?2J€??\u{fffd}\u{fffd}\t\n");
        }
    }
}
