//! Messages as the rows of a table that never ends.

use std::fmt::Write;

use pod_source::{PodEntry, PodUpdate};
use podwright_core::text::printable;
use resource_watch::Owner;

use crate::inspect::Summary;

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
    let Summary { ready, wanted, status, restarts } = Summary::of(pod);
    let ready = format!("{ready}/{wanted}");
    let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_deref()).unwrap_or("<none>");
    let detail = match pod.removal {
        Some(why) => why.as_str().into(),
        None => pod.changes.names().collect::<Vec<_>>().join(","),
    };
    let owners = match owners {
        [] => "<none>".into(),
        owners => owners.iter().map(Owner::to_string).collect::<Vec<_>>().join(","),
    };
    [op, namespace, name, &ready, &status, &restarts.to_string(), ip, &owners, &detail]
        .map(printable)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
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
