//! The Markdown tables.

use super::{
    columns,
    format::{Unit, number, ratio},
    lines::{Line, SECTIONS, Section, Target},
};
use crate::results::{BUILT_IN, FLOOR_CRUN, Results, Series};

/// What a cost may grow by, over ten or a hundred times the pods, and still count as flat.
const NOISE: f64 = 1.25;

pub(crate) fn markdown(results: &Results) -> String {
    let mut text: String = results.setup.iter().map(|fact| format!("- {fact}.\n")).collect();
    text +=
        "- A cell is the median; then, for times, the 95th percentile and the number of samples.\n";
    text.extend(SECTIONS.iter().filter_map(|section| table(results, section)));
    if !results.failures.is_empty() {
        text += "\n### Not measured\n\n";
    }
    for failure in &results.failures {
        text += &format!("- {}, {}: {}\n", failure.column, failure.row, failure.reason);
    }
    text
}

fn table(results: &Results, section: &Section) -> Option<String> {
    let mut columns = columns(results, section.lines);
    // Only the whole node's table shows the subjects of others.
    let is_common = |it| it != FLOOR_CRUN && SECTIONS.iter().all(|other| other.subject != it);
    columns.retain(|&it| section.subject == BUILT_IN || it == section.subject || is_common(it));
    if columns.is_empty() {
        return None;
    }
    let has_targets = section.lines.iter().any(|line| !line.targets.is_empty());
    let mut head = [&["Measure"], columns.as_slice()].concat();
    if has_targets {
        head.extend(["Ratio", "Target", "Result"]);
    }
    let mut text = format!("\n### {}\n\n| {} |\n", section.title, head.join(" | "));
    text += &format!("|{}\n", "---|".repeat(head.len()));
    for line in section.lines {
        for pods in results.sizes(line.measure) {
            let find = |column: &str| results.find(line.measure, pods, column);
            let mut cells = vec![line.label(pods)];
            cells.extend(
                columns.iter().map(|it| find(it).map(|it| cell(line, it)).unwrap_or_default()),
            );
            if has_targets {
                let own = find(section.subject);
                let verdicts: Vec<_> =
                    line.targets.iter().filter_map(|target| judge(results, own?, target)).collect();
                cells.extend((0..3).map(|part| {
                    let parts = verdicts.iter().map(|it| it[part].as_str());
                    parts.filter(|it| !it.is_empty()).collect::<Vec<_>>().join("; ")
                }));
            }
            text += &format!("| {} |\n", cells.join(" | "));
        }
    }
    Some(text)
}

fn cell(line: &Line, series: &Series) -> String {
    let median = line.show(series.median());
    if series.count() == 1 || !matches!(line.unit, Unit::Seconds) {
        return median;
    }
    format!("{median} ({}, n={})", line.show(series.quantile(0.95)), series.count())
}

/// The ratio, the target and the result. Nothing, where a series would be compared with itself.
fn judge(results: &Results, own: &Series, target: &Target) -> Option<[String; 3]> {
    let result = |is_met| String::from(if is_met { "met" } else { "**missed**" });
    let column = |name: &str| (results.find(own.measure, own.pods, name), name.to_owned());
    let ((other, name), bound) = match *target {
        Target::Zero => return Some([String::new(), "none".into(), result(own.median() == 0.0)]),
        Target::Under(most) => {
            let wording = format!("< {}", Unit::Seconds.show(most));
            return Some([String::new(), wording, result(own.median() < most)]);
        }
        Target::AtMost(most, name) => (column(name), format!("≤ {}", ratio(most))),
        Target::Below(name) => (column(name), "<".into()),
        Target::AtLeast(least, name) => (column(name), format!("≥ {}", ratio(least))),
        Target::Flat => {
            let fewest = *results.sizes(own.measure).first().filter(|&&pods| pods < own.pods)?;
            let name = format!("itself at {}", number(fewest as f64));
            ((results.find(own.measure, fewest, &own.column), name), format!("≤ {}", ratio(NOISE)))
        }
    };
    let wording = format!("{bound} {name}");
    // A difference of two readings can be lost in their noise, and come out below zero.
    let is_usable = |&other: &f64| other > 0.0 && own.median() >= 0.0;
    let Some(other) = other.map(Series::median).filter(is_usable) else {
        return Some([String::new(), wording, "not compared".into()]);
    };
    let found = own.median() / other;
    let is_met = match *target {
        Target::AtMost(most, _) => found <= most,
        // Equal counts in windows of nearly equal length are a tie.
        Target::Below(_) => found < 0.99,
        Target::AtLeast(least, _) => found >= least,
        Target::Flat | Target::Zero | Target::Under(_) => found <= NOISE,
    };
    Some([format!("{} {name}", ratio(found)), wording, result(is_met)])
}
