//! The tables and the chart, from results whose answers are known.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use serde_json::json;

/// The table and the chart.
fn render(series: &[(&str, usize, &str, &[f64])]) -> Result<(String, String)> {
    let folder = tempfile::tempdir()?;
    let series = series.iter().map(|(measure, pods, column, samples)| {
        json!({"measure": measure, "pods": pods, "column": column, "samples": samples})
    });
    let results = json!({"setup": [], "failures": [], "series": series.collect::<Vec<_>>()});
    fs::write(folder.path().join("given.json"), results.to_string())?;
    let output = Command::new(env!("CARGO_BIN_EXE_podwright-bench"))
        .args(["--from", "given.json", "--out", "."])
        .current_dir(&folder)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((String::from_utf8(output.stdout)?, fs::read_to_string(folder.path().join("chart.svg"))?))
}

#[test]
fn each_kind_of_target_is_met_missed_or_not_compared() {
    let (table, _) = render(&[
        ("create", 1, "floor", &[0.1]),
        ("create", 1, "podwright", &[0.2, 0.105, 0.1]),
        ("delete", 1, "floor", &[0.1]),
        ("delete", 1, "podwright", &[0.126]),
        ("config_map", 1, "kubelet", &[72.0]),
        ("config_map", 1, "podwright", &[0.009]),
        ("kill", 1, "podwright", &[0.02]),
        ("idle_writes", 110, "podwright", &[4096.0]),
        ("idle_requests", 110, "kubelet", &[0.1]),
        ("idle_requests", 110, "podwright", &[0.1]),
        ("source_rate", 110, "pod-source", &[12_000.0]),
        ("source_rate", 110, "kube watcher", &[5_000.0]),
        ("manager_add", 110, "pod-manager", &[0.001]),
        ("manager_add", 1100, "pod-manager", &[0.002]),
    ])
    .unwrap();
    for expected in [
        "| Measure | kubelet | podwright | floor | Ratio | Target | Result |",
        ", n=3) | 100 ms | 1.05 × floor | ≤ 1.1 × floor | met |",
        "| 126 ms | 100 ms | 1.26 × floor | ≤ 1.25 × floor | **missed** |",
        "| 72 s | 9 ms |  | 1/8,000 of kubelet | ≤ 1/4,000 of kubelet | met |",
        "| 20 ms |  |  | ≤ 1/8 of kubelet | not compared |",
        "| 4 KiB |  |  | none | **missed** |",
        "| API requests per idle hour | 360 | 360 |  | 1 × kubelet | < kubelet | **missed** |",
        "| Requests a second, idle | 500 | 500 |",
        "| 12,000 | 5,000 | 2.4 × kube watcher | ≥ 2 × kube watcher | met |",
        "beside 1,100 | 2 ms | 2 × itself at 110 | ≤ 1.25 × itself at 110 | **missed** |",
    ] {
        assert!(table.contains(expected), "{expected}\n{table}");
    }
}

#[test]
fn the_whole_node_leads_and_is_judged_by_the_built_in_runtime() {
    let (table, chart) = render(&[
        ("create", 1, "floor-crun", &[0.08]),
        ("create", 1, "floor", &[0.1]),
        ("create", 1, "built-in", &[0.045]),
        ("create", 1, "podwright", &[0.11]),
        ("create", 1, "kubelet", &[0.9]),
        ("node_full_pss", 110, "built-in", &[40.0]),
    ])
    .unwrap();
    for expected in [
        "| 900 ms | 110 ms | 45 ms | 100 ms | 80 ms | 1/2.22 of floor;",
        "≤ 1/2 of floor-crun; ≤ 1/15 of kubelet | met; **missed**; met |",
        "| Measure | kubelet | podwright | floor | Ratio |",
    ] {
        assert!(table.contains(expected), "{expected}\n{table}");
    }
    let place = |words| chart.find(words).unwrap();
    assert!(place("memory, 110 pods") < place("Create → Ready"), "{chart}");
    assert!(place("kubelet on containerd") < place("podwright on containerd"), "{chart}");
}

#[test]
fn bars_are_to_scale_and_names_stay_text() {
    let (_, chart) =
        render(&[("create", 1, "kubelet", &[1.0]), ("create", 1, "<b>", &[0.2])]).unwrap();
    assert!(chart.contains(r#"width="128.0""#) && chart.contains(r#"width="25.6""#), "{chart}");
    assert!(chart.contains("&lt;b>") && !chart.contains("<b>"), "{chart}");
}
