//! The table of `podwright pods`.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use pod_source::PodEntry;
use podwright_core::text::printable;
use serde_json::Value;

use super::{Summary, cause, full_name, text};

const TITLES: [&str; 9] =
    ["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "NODE", "MESSAGE"];
pub(super) const AGE: usize = 5;
const WIDE: [usize; 2] = [6, 7];
pub(super) const MESSAGE: usize = 8;

pub(super) type Row = [String; TITLES.len()];

/// Rows may come in several batches. A column only ever widens.
pub(super) struct Table {
    is_wide: bool,
    titles: Option<Row>,
    widths: [usize; TITLES.len()],
}

impl Table {
    pub(super) fn new(is_wide: bool, has_titles: bool) -> Self {
        let titles = has_titles.then(|| TITLES.map(String::from));
        Self { is_wide, titles, widths: Default::default() }
    }

    pub(super) fn render(&mut self, rows: &[Row]) -> String {
        let titles = self.titles.take_if(|_| !rows.is_empty());
        let rows = titles.iter().chain(rows);
        for (column, cell) in rows.clone().flat_map(|row| row.iter().enumerate()) {
            self.widths[column] = self.widths[column].max(cell.len());
        }
        let line = |row: &Row| {
            let columns = (0..row.len()).filter(|column| self.is_wide || !WIDE.contains(column));
            let cells = columns.map(|at| format!("{:1$}   ", row[at], self.widths[at]));
            format!("{}\n", String::from_iter(cells).trim_end())
        };
        rows.map(line).collect()
    }
}

pub(super) fn row(json: &Value, last_event: &str, now: Timestamp) -> Result<Row> {
    // A second decoder of pods would add much to the binary.
    let pod = PodEntry::from_json(&json.to_string())?;
    let Summary { ready, wanted, status: word, restarts } = Summary::of(&pod);
    let last_event = if ready == wanted { "" } else { last_event };
    let message = format!("{:.400}", cause::of(&pod, last_event).unwrap_or_default());
    let start_time = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    let started = start_time.map(|time| now.duration_since(time.0).as_secs());
    let (namespace, name) = full_name(json);
    let (ready, age) = (format!("{ready}/{wanted}"), started.map_or("-".into(), age));
    let ip = json["status"]["podIP"].as_str().unwrap_or("<none>");
    let (restarts, node) = (restarts.to_string(), text(&json["spec"]["nodeName"]));
    Ok([namespace, name, &ready, &word, &restarts, &age, ip, node, &message].map(printable))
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
        let now = Timestamp::from_second(200).unwrap();
        let rows = pods.map(|pod| row(&pod, text(&events[full_name(&pod).1]), now).unwrap());
        assert_eq!(
            Table::new(false, true).render(&rows),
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
            let row = row(&pod, "the last event", Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!(row[MESSAGE], expected);
        }
    }
}
