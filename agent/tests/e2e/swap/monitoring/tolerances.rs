//! Compares the two agents' values, by the table in `docs/reference/metrics.md`.

use std::{collections::BTreeSet, fs, sync::LazyLock};

use super::prometheus::{Labels, Prometheus, Samples};

static DOCS: LazyLock<String> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/metrics.md");
    fs::read_to_string(path).expect("the page on metrics")
});

/// A row of that table.
pub(super) struct Tolerance {
    /// The names, in which `*` stands for any text.
    names: Vec<&'static str>,
    share: f64,
    amount: f64,
}

pub(super) fn table() -> Vec<Tolerance> {
    let (_, section) = DOCS.split_once("| Metrics | Share | Amount |").expect("the table");
    let row = |line: &'static str| {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let number = |text: &str| {
            let digits = text.split([' ', '%']).next().unwrap_or_default().replace(',', "");
            digits.parse::<f64>().expect(line)
        };
        let names = cells[1].split('`').skip(1).step_by(2).collect();
        Tolerance { names, share: number(cells[2]) / 100.0, amount: number(cells[3]) }
    };
    section.lines().skip(2).take_while(|line| line.starts_with('|')).map(row).collect()
}

/// The series of each name in the table: those of the node, and those of the namespace's pods.
pub(super) async fn read(prometheus: &Prometheus, namespace: &str) -> Vec<Samples> {
    let mut all = Vec::new();
    for name in table().into_iter().flat_map(|row| row.names) {
        let name = name.replace('*', ".*");
        // Cgroups outside the pods belong to the machine that the test runs on.
        let scope = if name.starts_with("container_") { "" } else { "|" };
        let query = format!(r#"{{__name__=~"{name}", namespace=~"{namespace}{scope}"}}"#);
        all.push(prometheus.query(&query).await.into_iter().filter_map(comparable).collect());
    }
    all
}

/// A sandbox is compared only for its pod's network, and podwright does not know its image.
fn comparable((mut labels, value): (Labels, f64)) -> Option<(Labels, f64)> {
    if !labels.contains_key("container") && labels.remove("image").is_some() {
        return labels["__name__"].starts_with("container_network_").then_some((labels, value));
    }
    Some((labels, value))
}

/// A line for each series that only one agent has, or whose values are too far apart.
pub(super) fn differences(ours: &[Samples], kubelets: &[Samples]) -> Vec<String> {
    let (table, mut lines) = (table(), Vec::new());
    let names = table.iter().flat_map(|row| row.names.iter().map(move |name| (name, row)));
    for ((name, row), (ours, kubelets)) in names.zip(ours.iter().zip(kubelets)) {
        lines.extend(ours.is_empty().then(|| format!("podwright has no {name}")));
        for series in BTreeSet::<&Labels>::from_iter(ours.keys().chain(kubelets.keys())) {
            match (ours.get(series), kubelets.get(series)) {
                (Some(a), Some(b)) if (a - b).abs() <= row.share * b.abs() + row.amount => {}
                (a, b) => lines.push(format!("podwright {a:?}, kubelet {b:?}: {series:?}")),
            }
        }
    }
    lines
}

#[test]
fn a_missing_series_and_a_wrong_value_are_differences() {
    let names = table().iter().map(|row| row.names.len()).sum();
    let all =
        |key: &str, value| vec![Samples::from([([(key.into(), "".into())].into(), value)]); names];
    assert_eq!(differences(&all("a", 1e9), &all("a", 1e9)), [""; 0]);
    assert_eq!(differences(&all("a", 2e9), &all("a", 1e9)).len(), names);
    assert_eq!(differences(&all("a", 1e9), &all("b", 1e9)).len(), names * 2);
}
