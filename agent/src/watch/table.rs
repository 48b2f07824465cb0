//! Messages as the rows of a table that never ends.

use std::fmt::Write;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use pod_source::{PodEntry, PodUpdate};
use resource_watch::Owner;

use crate::logging::printable;

/// Each column's title, and a width that most of its values fit.
const COLUMNS: [(&str, usize); 9] = [
    ("OP", 6),
    ("NAMESPACE", 11),
    ("NAME", 24),
    ("READY", 5),
    ("STATUS", 17),
    ("RESTARTS", 8),
    ("IP", 13),
    ("OWNERS", 40),
    ("DETAIL", 0),
];
/// The column that only `--owners` shows.
const OWNERS: usize = 7;
/// One long value is not allowed to spread out all later rows.
const WIDEST: usize = 63;

type Row = [String; COLUMNS.len()];

/// Columns widen as longer values come.
#[derive(Default)]
pub(super) struct Table {
    /// Set once the titles have been printed.
    widths: Option<[usize; COLUMNS.len()]>,
}

impl Table {
    pub(super) fn rows(&mut self, update: &PodUpdate, owners: Option<&[Vec<Owner>]>) -> String {
        let op = update.op.as_str();
        let titles = self.widths.is_none().then(|| COLUMNS.map(|(title, _)| title.to_owned()));
        let unreadable = update.unreadable.iter();
        let rows: Vec<Row> =
            (titles.into_iter())
                .chain(
                    update.pods.iter().enumerate().map(|(index, pod)| {
                        row(op, pod, owners.map_or(&[], |owners| &owners[index]))
                    }),
                )
                .chain(unreadable.map(|pod| {
                    [op, &pod.namespace, &pod.name, "-", "-", "-", "-", "-", "unreadable"]
                        .map(printable)
                }))
                .collect();

        let widths = self.widths.get_or_insert(COLUMNS.map(|(_, width)| width));
        for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            widths[column] = widths[column].max(cell.len().min(WIDEST));
        }
        let mut text = String::new();
        for row in &rows {
            for (column, (cell, width)) in row.iter().zip(*widths).enumerate() {
                if column != OWNERS || owners.is_some() {
                    let _ = write!(text, "{cell:width$}  ");
                }
            }
            text.truncate(text.trim_end().len());
            text.push('\n');
        }
        text
    }
}

fn row(op: &str, pod: &PodEntry, owners: &[Owner]) -> Row {
    let (namespace, name) = pod.full_name();
    let status = pod.status.as_ref();
    let containers =
        status.and_then(|status| status.container_statuses.as_deref()).unwrap_or_default();
    let wanted = pod.spec.as_ref().map_or(0, |spec| spec.containers.len());
    let ready =
        format!("{}/{wanted}", containers.iter().filter(|container| container.ready).count());
    let restarts: i64 = containers.iter().map(|container| i64::from(container.restart_count)).sum();
    let ip = status.and_then(|status| status.pod_ip.as_deref()).unwrap_or("<none>");
    let detail = match pod.removal {
        Some(why) => why.as_str().into(),
        None => pod.changes.names().collect::<Vec<_>>().join(","),
    };
    let owners = match owners {
        [] => "<none>".into(),
        owners => owners.iter().map(Owner::to_string).collect::<Vec<_>>().join(","),
    };
    [op, namespace, name, &ready, &summary(pod), &restarts.to_string(), ip, &owners, &detail]
        .map(printable)
}

/// The one word that says most about a pod, in the manner of `kubectl get pods`.
pub(crate) fn summary(pod: &Pod) -> String {
    let status = pod.status.as_ref();
    let phase = status.and_then(|status| status.phase.as_deref()).unwrap_or("Pending");
    if pod.metadata.deletion_timestamp.is_some() && !matches!(phase, "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    let Some(status) = status else { return phase.into() };
    let mut init = status.init_container_statuses.iter().flatten().filter_map(reason);
    if let Some(trouble) = init.find(|reason| !matches!(*reason, "Completed" | "PodInitializing")) {
        return format!("Init:{trouble}");
    }
    let mut reasons = status.container_statuses.iter().flatten().filter_map(reason);
    let reason = reasons.find(|reason| *reason != "Completed" || phase == "Succeeded");
    status.reason.as_deref().or(reason).unwrap_or(phase).into()
}

/// Why a container is not running.
fn reason(container: &ContainerStatus) -> Option<&str> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    waiting.or_else(|| state.terminated.as_ref()?.reason.as_deref())
}

#[cfg(test)]
mod tests {
    use pod_source::{Op, Source};
    use serde_json::json;

    use super::*;

    fn update(name: &str, reason: &str) -> PodUpdate {
        let container = json!({"restartCount": 3, "state": {"waiting": {"reason": reason}}});
        let pod = json!({
            "metadata": {"namespace": "shop", "name": name},
            "spec": {"containers": [{"name": "app"}]},
            "status": {"phase": "Running", "podIP": "10.0.0.7", "containerStatuses": [container]},
        });
        PodUpdate::new(Op::Add, Source::Api, [serde_json::from_value::<Pod>(pod).unwrap()])
    }

    #[test]
    fn titles_come_once_and_columns_line_up() {
        let mut table = Table::default();
        let first =
            table.rows(&update("a-name-that-is-longer-than-usual", "CrashLoopBackOff"), None);
        assert_eq!(
            first + &table.rows(&update("web", "ErrImagePull"), None),
            "\
OP      NAMESPACE    NAME                              READY  STATUS             RESTARTS  IP             DETAIL
ADD     shop         a-name-that-is-longer-than-usual  0/1    CrashLoopBackOff   3         10.0.0.7
ADD     shop         web                               0/1    ErrImagePull       3         10.0.0.7
"
        );
    }

    #[test]
    fn a_status_cannot_steer_the_terminal_or_forge_a_row() {
        let text = Table::default().rows(&update("web", "\u{1b}[2J\u{9b}2J\r\nADD"), None);
        assert_eq!(text.matches(char::is_control).collect::<String>(), "\n\n");
    }
}
