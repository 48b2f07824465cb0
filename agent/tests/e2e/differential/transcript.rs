//! What a scenario showed, step by step, and its text form.

use std::fmt;
use std::path::Path;

use similar::TextDiff;

const HEADING: &str = "# ";
const INDENT: &str = "  ";
const BROKEN: &str = "the scenario could not go on";

#[derive(Default, PartialEq)]
pub(super) struct Transcript {
    sections: Vec<(String, Vec<String>)>,
}

impl Transcript {
    pub(super) fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path)
            .unwrap_or_else(|error| panic!("{path:?}: {error}; run scripts/record"));
        let mut transcript = Self::default();
        for line in text.lines() {
            match (line.strip_prefix(HEADING), transcript.sections.last_mut()) {
                (Some(heading), _) => transcript.push(heading, Vec::new()),
                (None, Some((_, lines))) => {
                    lines.push(line.strip_prefix(INDENT).unwrap_or(line).to_owned());
                }
                (None, None) => panic!("{path:?} does not begin with a heading"),
            }
        }
        transcript
    }

    pub(super) fn write(&self, path: &Path) {
        std::fs::create_dir_all(path.parent().expect("a folder")).expect("the topic's folder");
        std::fs::write(path, self.to_string()).expect("a written recording");
    }

    pub(super) fn push(&mut self, heading: &str, lines: Vec<String>) {
        self.sections.push((heading.to_owned(), lines));
    }

    pub(super) fn break_off(&mut self, why: &str) {
        self.push(BROKEN, why.lines().map(str::to_owned).collect());
    }

    pub(super) fn is_broken(&self) -> bool {
        self.sections.iter().any(|(heading, _)| heading == BROKEN)
    }

    /// The lines that `partial` must show next, to go on like this transcript.
    pub(super) fn next_after(&self, partial: &Self) -> Option<&[String]> {
        self.sections.get(partial.sections.len()).map(|(_, lines)| lines.as_slice())
    }

    pub(super) fn diff(&self, seen: &Self) -> String {
        let (expected, seen) = (self.to_string(), seen.to_string());
        TextDiff::from_lines(&expected, &seen).unified_diff().context_radius(2).to_string()
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, lines) in &self.sections {
            writeln!(out, "{HEADING}{heading}")?;
            lines.iter().try_for_each(|line| writeln!(out, "{INDENT}{line}"))?;
        }
        Ok(())
    }
}
