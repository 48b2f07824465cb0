//! The scenario files and their recordings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Agent;
use super::scenario::Scenario;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/differential");
/// The runtimes that have recordings of their own where they differ from the lab's usual one, with
/// how a Node's `containerRuntimeVersion` begins on each.
pub(super) const RUNTIMES: [(&str, &str); 3] =
    [("containerd2", "containerd://2."), ("cri-o", "cri-o://"), (BUILT_IN, "oci://")];
/// No kubelet runs on it, so its recordings are podwright's own.
pub(super) const BUILT_IN: &str = "oci";

pub(super) struct Entry {
    /// `topic/scenario`, where the topic is the file's name.
    pub(super) name: String,
    /// With its placeholders still in it.
    pub(super) scenario: Scenario,
    source: Value,
}

impl Entry {
    /// The scenario for one run.
    pub(super) fn instance(&self, namespace: &str, scratch: &str) -> Scenario {
        let text = self.source.to_string();
        let text = text.replace("$NAMESPACE", namespace).replace("$SCRATCH", scratch);
        serde_json::from_str(&text).expect("it parsed before")
    }

    /// The file that holds what `agent` should show.
    pub(super) fn recording(&self, agent: Agent) -> PathBuf {
        let own = agent == Agent::Podwright && self.scenario.differs.is_some();
        let extension = if own { "podwright.txt" } else { "txt" };
        Path::new(FOLDER).join(format!("recorded/{}.{extension}", self.name))
    }

    /// The file that holds what it should show on one of [`RUNTIMES`], if that is something else.
    pub(super) fn recording_on(&self, agent: Agent, runtime: &str) -> PathBuf {
        self.recording(agent).with_extension(format!("{runtime}.txt"))
    }
}

fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("a folder entry").path()).collect();
    paths.sort();
    paths
}

pub(super) fn all() -> Vec<Entry> {
    let mut entries = Vec::new();
    for path in list(&Path::new(FOLDER).join("scenarios")) {
        let topic = path.file_stem().expect("a file name").display();
        let text = std::fs::read_to_string(&path).expect("a scenario file");
        let sources: BTreeMap<String, Value> =
            serde_saphyr::from_str(&text).unwrap_or_else(|error| panic!("{topic}: {error}"));
        for (name, source) in sources {
            let name = format!("{topic}/{name}");
            let scenario = serde_json::from_value(source.clone())
                .unwrap_or_else(|error| panic!("{name}: {error}"));
            entries.push(Entry { name, scenario, source });
        }
    }
    entries
}

/// The scenarios whose names hold one of the comma-separated words of `SCENARIOS`, or all.
pub(super) fn selected() -> Vec<Entry> {
    let filter = std::env::var("SCENARIOS").unwrap_or_default();
    let mut entries = all();
    for word in filter.split(',') {
        assert!(
            entries.iter().any(|entry| entry.name.contains(word)),
            "no scenario matches {word}"
        );
    }
    entries.retain(|entry| filter.split(',').any(|word| entry.name.contains(word)));
    entries
}

#[test]
fn scenarios_and_recordings_pair_up() {
    let entries = all();
    assert!(entries.len() >= 110, "only {} scenarios", entries.len());
    let wanted: Vec<_> = entries
        .iter()
        .flat_map(|entry| [Agent::Kubelet, Agent::Podwright].map(|agent| entry.recording(agent)))
        .collect();
    for path in &wanted {
        assert!(path.exists(), "{path:?} is missing: run scripts/record");
    }
    for path in list(&Path::new(FOLDER).join("recorded")).iter().flat_map(|topic| list(topic)) {
        let usual = RUNTIMES.iter().fold(path.display().to_string(), |path, (runtime, _)| {
            path.replace(&format!(".{runtime}.txt"), ".txt")
        });
        assert!(wanted.contains(&usual.into()), "{path:?} belongs to no scenario");
    }
}

#[test]
fn deliberate_differences_are_real_and_documented() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/compatibility.md");
    for entry in all().iter().filter(|entry| entry.scenario.differs.is_some()) {
        let name = &entry.name;
        let page = std::fs::read_to_string(page).unwrap();
        assert!(
            page.contains(&format!("`{name}`")),
            "docs/reference/compatibility.md must list `{name}`"
        );
        let outcome = |agent| std::fs::read(entry.recording(agent)).unwrap();
        assert!(outcome(Agent::Kubelet) != outcome(Agent::Podwright), "{name} no longer differs");
    }
}

#[test]
fn differences_on_the_built_in_runtime_are_documented() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/oci-runtime.md");
    let page = std::fs::read_to_string(page).unwrap();
    for entry in all() {
        let is_listed = page.contains(&format!("`{}`", entry.name));
        let differs = entry.recording_on(Agent::Podwright, BUILT_IN).exists();
        assert_eq!(is_listed, differs, "docs/reference/oci-runtime.md, and `{}`", entry.name);
    }
}
