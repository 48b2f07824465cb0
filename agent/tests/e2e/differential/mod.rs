//! Runs a corpus of scenarios, and compares what a user sees with what the kubelet showed.
//!
//! `docs/reference/testing.md` describes the scenario format and how to record outcomes.

mod calls;
mod corpus;
mod manifest;
mod mask;
mod objects;
mod play;
mod requiring;
mod scenario;
mod transcript;
mod view;

use std::{fs::File, io::Write, time::Instant};

use futures_util::{StreamExt, stream};

use self::{corpus::Entry, transcript::Transcript};
use crate::support::{BUSYBOX, Lab, NODE};

/// Scenarios in flight. They mostly wait, and together they must fit a node with two CPUs.
const AT_ONCE: usize = 12;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn pods_behave_as_on_the_kubelet() {
    compare(requiring::others(corpus::selected())).await;
}

async fn compare(entries: Vec<Entry>) {
    let (alone, together): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.scenario.alone);
    let mut verdicts = judge_all(&Lab::shared().await, &together, AT_ONCE).await;
    if !alone.is_empty() {
        verdicts.extend(judge_all(&*Lab::exclusive().await, &alone, 1).await);
    }

    let mut differing = Vec::new();
    for (name, verdict) in &verdicts {
        if let Verdict::Differs(diff) = verdict {
            report(&format!("==== {name} (- recorded, + seen)\n{diff}"));
            differing.push(*name);
        }
    }
    let skipped = verdicts.iter().filter(|(_, it)| matches!(it, Verdict::Skipped)).count();
    let summary = format!(
        "of {} scenarios, {} differ and {skipped} were skipped",
        verdicts.len(),
        differing.len()
    );
    assert!(differing.is_empty(), "{summary}: SCENARIOS={}", differing.join(","));
    assert!(skipped < verdicts.len(), "{summary}, so nothing was tested");
    report(&summary);
}

enum Verdict {
    Same,
    Recorded,
    Skipped,
    Differs(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Agent {
    Kubelet,
    Podwright,
}

impl Agent {
    fn running_in(lab: &Lab) -> Self {
        let command = std::fs::read(lab.path("run/node.cmd")).expect("the lab has a node agent");
        if command.starts_with(b"kubelet\0") { Self::Kubelet } else { Self::Podwright }
    }
}

async fn judge_all<'a>(lab: &Lab, entries: &'a [Entry], at_once: usize) -> Vec<(&'a str, Verdict)> {
    if entries.is_empty() {
        return Vec::new();
    }
    pull_the_common_image(lab).await;
    let runtime = other_runtime(lab).await;
    let verdicts = stream::iter(entries).map(async |entry| {
        let started = Instant::now();
        let verdict = judge(lab, entry, runtime).await;
        let word = match verdict {
            Verdict::Same => "same",
            Verdict::Recorded => "recorded",
            Verdict::Skipped => "skipped",
            Verdict::Differs(_) => "DIFFERS",
        };
        report(&format!("{word:>10} {} ({} s)", entry.name, started.elapsed().as_secs()));
        (entry.name.as_str(), verdict)
    });
    let mut verdicts: Vec<_> = verdicts.buffer_unordered(at_once).collect().await;
    verdicts.sort_by_key(|(name, _)| *name);
    verdicts
}

async fn other_runtime(lab: &Lab) -> Option<&'static str> {
    let ask = ["get", "node", NODE, "-o=jsonpath={.status.nodeInfo.containerRuntimeVersion}"];
    let version = lab.kubectl(&ask).await.replace("//v", "//");
    corpus::RUNTIMES.iter().find(|(_, start)| version.starts_with(start)).map(|(name, _)| *name)
}

async fn judge(lab: &Lab, entry: &Entry, runtime: Option<&str>) -> Verdict {
    let agent = Agent::running_in(lab);
    let (usual, own) = (entry.recording(agent), runtime.map(|it| entry.recording_on(agent, it)));
    let recording = std::env::var_os("RECORD").is_some();
    let may_differ = entry.scenario.differs.is_some() || runtime == Some(corpus::BUILT_IN);
    if recording && agent == Agent::Podwright && !may_differ {
        return Verdict::Differs(
            "podwright is recorded only where a scenario says `differs`".into(),
        );
    }
    let path = own.as_ref().filter(|own| own.exists()).unwrap_or(&usual);
    let expected = (!recording).then(|| Transcript::read(path));
    let seen = match play::play(lab, entry, expected.as_ref()).await {
        Ok(seen) => seen,
        Err(requirement) => {
            note_skip(lab, &format!("{} requires `{requirement}`", entry.name));
            return Verdict::Skipped;
        }
    };
    match expected {
        Some(expected) if expected == seen => Verdict::Same,
        Some(expected) => Verdict::Differs(expected.diff(&seen)),
        None if seen.is_broken() => Verdict::Differs(Transcript::default().diff(&seen)),
        None => {
            match own.filter(|_| usual.exists()) {
                Some(own) if Transcript::read(&usual) == seen => drop(std::fs::remove_file(own)),
                own => seen.write(&own.unwrap_or(usual)),
            }
            Verdict::Recorded
        }
    }
}

/// libtest knows no skip at run time, so `scripts/test` ends with the lines of this file.
fn note_skip(lab: &Lab, line: &str) {
    report(line);
    let file = File::options().create(true).append(true).open(lab.path("log/skipped"));
    file.and_then(|mut file| writeln!(file, "{line}")).expect("a writable lab");
}

/// Otherwise whichever scenario came first would have a `Pulling` event.
async fn pull_the_common_image(lab: &Lab) {
    let namespace = lab.namespace("warm-up").await;
    let on_node = format!(r#"--overrides={{"spec": {{"nodeName": "{NODE}"}}}}"#);
    namespace.kubectl(&["run", "pull", "--image", BUSYBOX, "--restart=Never", &on_node]).await;
    namespace.wait_for_phase("pull", "Succeeded").await;
}

/// Goes past libtest's capture, so that progress, skips and differences show at once.
fn report(line: &str) {
    writeln!(std::io::stderr(), "{line}").expect("stderr is open");
}
