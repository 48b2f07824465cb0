//! `podwright pods`.

use std::{fmt::Write, time::SystemTime};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use pod_source::PodEntry;
use podwright_core::text::{printable, printable_json};
use serde_json::Value;

use super::{Agent, Summary, cause, full_name, items, print, remark, text};

const TITLES: [&str; 7] = ["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE", "MESSAGE"];

type Row = [String; TITLES.len()];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// How to print
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    agent: Agent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A row for each pod, and a line on stderr for each problem
    Table,
    /// A PodList, with the problems under `diagnosis`
    Json,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut list = args.agent.json("/pods").await?;
    let diagnosis = args.agent.json("/diagnosis").await?;
    if let Some(pods) = list["items"].as_array_mut() {
        pods.retain(|pod| args.namespace.as_ref().is_none_or(|it| it == full_name(pod).0));
        pods.sort_by(|a, b| full_name(a).cmp(&full_name(b)));
    }
    if let Format::Json = args.output {
        list["diagnosis"] = diagnosis;
        return print(printable_json(&format!("{list:#}\n")).as_bytes()).map(drop);
    }
    match items(&list["items"]) {
        [] => remark("No pods."),
        pods => {
            let now = Timestamp::try_from(SystemTime::now())?;
            print(table(pods, &diagnosis["lastEvents"], now)?.as_bytes())?;
        }
    }
    if let Some(problem) = diagnosis["runtimeProblem"].as_str() {
        remark(&format!("Waiting for the runtime: {problem}"));
    }
    for problem in items(&diagnosis["manifestProblems"]) {
        let kind = if problem["rejected"] == true { "Rejected" } else { "Warning" };
        remark(&format!("{kind}: {}", text(&problem["summary"])));
    }
    Ok(())
}

fn table(pods: &[Value], last_events: &Value, now: Timestamp) -> Result<String> {
    let mut rows = vec![TITLES.map(String::from)];
    for pod in pods {
        rows.push(row(pod, text(&last_events[text(&pod["metadata"]["uid"])]), now)?);
    }
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [_; TITLES.len()] = std::array::from_fn(width);
    let mut table = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            write!(table, "{cell:width$}   ")?;
        }
        table.truncate(table.trim_end().len());
        table.push('\n');
    }
    Ok(table)
}

fn row(json: &Value, last_event: &str, now: Timestamp) -> Result<Row> {
    // A second decoder of pods would add much to the binary.
    let pod = PodEntry::from_json(&json.to_string())?;
    let Summary { ready, wanted, status: word, restarts } = Summary::of(&pod);
    let last_event = if ready == wanted { "" } else { last_event };
    let message = format!("{:.400}", cause::of(&pod, last_event).unwrap_or_default());
    let start_time = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    let started = start_time.map(|time| now.duration_since(time.0).as_secs());
    let (namespace, name) = full_name(json);
    let (ready, age) = (format!("{ready}/{wanted}"), started.map_or("-".into(), age));
    Ok([namespace, name, &ready, &word, &restarts.to_string(), &age, &message].map(printable))
}

/// In the largest unit of which there are at least two.
fn age(seconds: i64) -> String {
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, phase: &str, container: Value) -> Value {
        json!({
            "metadata": {"namespace": "default", "name": name, "uid": name},
            "spec": {"containers": [{"name": "app"}]},
            "status": {"phase": phase, "startTime": "1970-01-01T00:00:00Z", "containerStatuses": [container]},
        })
    }

    #[test]
    fn a_pod_that_waits_says_why_and_cannot_steer_the_terminal() {
        let waiting = |state: Value| json!({"restartCount": 2, "state": {"waiting": state}});
        let pods = [
            pod("up", "Running", json!({"ready": true, "state": {"running": {}}})),
            pod("mount", "Pending", waiting(json!({"reason": "ContainerCreating"}))),
            pod(
                "pull",
                "Pending",
                waiting(json!({"reason": "ErrImagePull", "message": "a\u{1b}[2J\nb"})),
            ),
        ];
        let events = json!({"up": "Started", "mount": "FailedMount: no /srv", "pull": "Pulling"});
        assert_eq!(
            table(&pods, &events, Timestamp::from_second(200).unwrap()).unwrap(),
            "\
NAMESPACE   NAME    READY   STATUS              RESTARTS   AGE   MESSAGE
default     up      1/1     Running             0          3m
default     mount   0/1     ContainerCreating   2          3m    FailedMount: no /srv
default     pull    0/1     ErrImagePull        2          3m    a [2J b
"
        );
    }

    #[test]
    fn the_message_gives_the_cause() {
        let end = |code: i32, reason: &str, message: &str| json!({"terminated": {"exitCode": code, "reason": reason, "message": message}});
        let back_off = "back-off 10s restarting failed container=app pod=web_default(1)";
        let looping = json!({"waiting": {"reason": "CrashLoopBackOff", "message": back_off}});
        let (running, oom) = (json!({"running": {}}), end(137, "OOMKilled", ""));
        for (phase, app, expected) in [
            (
                "Running",
                json!({"state": looping, "lastState": end(128, "StartError", "no /app\n")}),
                "back-off 10s: app ended with exit code 128 (StartError): no /app",
            ),
            ("Failed", json!({"state": oom}), "app ended with exit code 137 (OOMKilled)"),
            ("Succeeded", json!({"state": end(0, "Completed", "")}), ""),
            ("Running", json!({"state": running, "lastState": oom}), "the last event"),
            (
                "Running",
                json!({"ready": true, "state": running, "lastState": oom}),
                "app was restarted after exit code 137 (OOMKilled)",
            ),
        ] {
            let mut pod = pod("web", phase, app);
            pod["status"]["containerStatuses"][0]["name"] = "app".into();
            pod["spec"]["initContainers"] = json!([{"name": "side", "restartPolicy": "Always"}]);
            pod["status"]["initContainerStatuses"] = match phase {
                "Running" => json!([{"name": "side", "started": true, "ready": true}]),
                _ => json!([{"name": "side", "state": end(143, "Error", "")}]),
            };
            assert_eq!(row(&pod, "the last event", Timestamp::UNIX_EPOCH).unwrap()[6], expected);
        }
    }
}
