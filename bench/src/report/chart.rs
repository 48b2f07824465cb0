//! The README's chart: one panel of bars for each headline measure.

use super::{columns, lines::AGENTS};
use crate::results::{FLOOR, KUBELET, Measure, PODWRIGHT, Results};

const HEADLINES: [Measure; 9] = [
    Measure::EmptyRss,
    Measure::FullRss,
    Measure::IdleCpu,
    Measure::Create,
    Measure::Kill,
    Measure::Delete,
    Measure::ConfigMap,
    Measure::BurstStart,
    Measure::BurstDelete,
];

const PANELS_ACROSS: usize = 3;
const PANEL_WIDTH: usize = 290;
const MARGIN: usize = 20;
const NAME_WIDTH: usize = 70;
const LONGEST_BAR: f64 = 145.0;
const BAR_PITCH: usize = 20;

pub(crate) fn chart(results: &Results) -> String {
    let columns = columns(results, AGENTS);
    let lines = AGENTS.iter().filter(|line| HEADLINES.contains(&line.measure));
    let panels: Vec<_> =
        lines.filter_map(|line| Some((line, *results.sizes(line.measure).last()?))).collect();

    let (mut body, mut top) = (String::new(), MARGIN);
    for row in panels.chunks(PANELS_ACROSS) {
        let mut most_bars = 0;
        for (place, &(line, pods)) in row.iter().enumerate() {
            let left = MARGIN + place * PANEL_WIDTH;
            let found = columns.iter().filter_map(|name| results.find(line.measure, pods, name));
            let bars: Vec<_> = found.map(|it| (it.column.as_str(), it.median())).collect();
            let longest = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
            body +=
                &text(left, top + 12, r#" font-size="13" font-weight="bold""#, &line.label(pods));
            for (index, &(name, value)) in bars.iter().enumerate() {
                let (x, y) = (left + NAME_WIDTH, top + 22 + index * BAR_PITCH);
                let width = (value / longest * LONGEST_BAR).max(1.0);
                let weight = if name == PODWRIGHT { r#" font-weight="bold""# } else { "" };
                body += &text(left, y + 12, "", name);
                body += &format!(
                    "<rect x=\"{x}\" y=\"{y}\" width=\"{width:.1}\" height=\"15\" fill=\"{}\"/>\n",
                    colour(name)
                );
                body += &text(x + width as usize + 6, y + 12, weight, &line.show(value));
            }
            most_bars = most_bars.max(bars.len());
        }
        top += 42 + most_bars * BAR_PITCH;
    }
    let note = "Medians; shorter is better. Each panel has its own linear scale. \
                The floor is the container runtime alone, with no agent.";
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

fn colour(column: &str) -> &'static str {
    match column {
        PODWRIGHT => "#d9590b",
        KUBELET => "#5b7db1",
        FLOOR => "#c5ccd3",
        _ => "#7fae92",
    }
}
