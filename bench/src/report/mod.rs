//! Turns results into tables and a chart.

mod chart;
mod format;
mod lines;
mod table;

pub(crate) use chart::chart;
pub(crate) use table::markdown;

use crate::results::{BUILT_IN, FLOOR, FLOOR_CRUN, KUBELET, PODWRIGHT, Results};
use lines::Line;

/// The columns that have a figure in any of `lines`: the kubelet first, and the floors last.
fn columns<'a>(results: &'a Results, lines: &[Line]) -> Vec<&'a str> {
    let mut columns = Vec::new();
    for series in &results.series {
        let name = series.column.as_str();
        if lines.iter().any(|line| line.measure == series.measure) && !columns.contains(&name) {
            columns.push(name);
        }
    }
    columns.sort_by_key(|&name| {
        (
            name != KUBELET,
            [PODWRIGHT, BUILT_IN, FLOOR, FLOOR_CRUN].iter().position(|&it| it == name),
        )
    });
    columns
}
