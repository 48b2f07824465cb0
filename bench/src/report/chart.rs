//! The README's chart: one panel of bars for each headline measure.

use super::{
    columns,
    lines::{AGENTS, WHOLE_NODE},
};
use crate::results::{BUILT_IN, FLOOR, FLOOR_CRUN, KUBELET, Measure, PODWRIGHT, Results};

const HEADLINES: [Measure; 12] = [
    Measure::NodeFullPss,
    Measure::NodeEmptyPss,
    Measure::NodeIdleCpu,
    Measure::Create,
    Measure::BurstStart,
    Measure::BurstDelete,
    Measure::Kill,
    Measure::Delete,
    Measure::ProbeCpu,
    Measure::PullLarge,
    Measure::PullSmallFiles,
    Measure::ConfigMap,
];

const PANELS_ACROSS: usize = 3;
const PANEL_WIDTH: usize = 360;
const MARGIN: usize = 20;
const NAME_WIDTH: usize = 156;
const LONGEST_BAR: f64 = 128.0;
const BAR_PITCH: usize = 20;

pub(crate) fn chart(results: &Results) -> String {
    let all = || WHOLE_NODE.iter().chain(AGENTS);
    let lines = HEADLINES.iter().filter_map(|&measure| all().find(|it| it.measure == measure));
    let panels: Vec<_> =
        lines.filter_map(|line| Some((line, *results.sizes(line.measure).last()?))).collect();

    let (mut body, mut top) = (String::new(), MARGIN);
    for row in panels.chunks(PANELS_ACROSS) {
        let mut most_bars = 0;
        for (place, &(line, pods)) in row.iter().enumerate() {
            let left = MARGIN + place * PANEL_WIDTH;
            let columns = columns(results, std::slice::from_ref(line));
            let found = columns.iter().filter_map(|name| results.find(line.measure, pods, name));
            let bars: Vec<_> = found.map(|it| (it.column.as_str(), it.median())).collect();
            let longest = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
            body +=
                &text(left, top + 12, r#" font-size="13" font-weight="bold""#, &line.label(pods));
            for (index, &(name, value)) in bars.iter().enumerate() {
                let (x, y) = (left + NAME_WIDTH, top + 22 + index * BAR_PITCH);
                let width = (value / longest * LONGEST_BAR).max(1.0);
                let (title, colour) = look(name);
                let weight = if [PODWRIGHT, BUILT_IN].contains(&name) {
                    r#" font-weight="bold""#
                } else {
                    ""
                };
                body += &text(left, y + 12, "", title);
                body += &format!(
                    "<rect x=\"{x}\" y=\"{y}\" width=\"{width:.1}\" height=\"15\" fill=\"{colour}\"/>\n"
                );
                body += &text(x + width as usize + 6, y + 12, weight, &line.show(value));
            }
            most_bars = most_bars.max(bars.len());
        }
        top += 42 + most_bars * BAR_PITCH;
    }
    let note = "Medians; shorter is better. Each panel has its own linear scale. \
                The whole node is the agent, the runtime and all their helpers, without pause containers.";
    body += &text(MARGIN, top + 6, r##" fill="#59636e""##, note);

    let (width, height) = (MARGIN + PANELS_ACROSS * PANEL_WIDTH, top + 6 + MARGIN);
    // Its own background keeps it readable on a dark page.
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328" role="img">
<title>Node agents side by side</title>
<rect width="{width}" height="{height}" rx="8" fill="#fff"/>
{body}</svg>
"##
    )
}

fn text(x: usize, y: usize, style: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x}\" y=\"{y}\"{style}>{words}</text>\n")
}

/// A column's title and colour.
fn look(column: &str) -> (&str, &str) {
    match column {
        KUBELET => ("kubelet on containerd", "#5b7db1"),
        PODWRIGHT => ("podwright on containerd", "#f0a56f"),
        BUILT_IN => ("podwright built-in", "#d9590b"),
        FLOOR => ("containerd alone", "#c5ccd3"),
        FLOOR_CRUN => ("containerd alone, crun", "#c5ccd3"),
        _ => (column, "#7fae92"),
    }
}
