//! The findings, as lines.

use std::fmt::{self, Display};

use podwright_core::text::printable;

/// The findings about one subject.
pub(super) struct Section {
    subject: &'static str,
    lines: Vec<(Verdict, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Fine,
    Warning,
    Problem,
}

impl Section {
    pub(super) fn new(subject: &'static str) -> Self {
        Self { subject, lines: Vec::new() }
    }

    /// The agent would not start, or could not do its job. The text ends with the cure.
    pub(super) fn problem(&mut self, text: &str) {
        self.lines.push((Verdict::Problem, printable(text)));
    }

    pub(super) fn warn(&mut self, text: &str) {
        self.lines.push((Verdict::Warning, printable(text)));
    }

    /// Says what was found to be in order, unless there has been a problem.
    pub(super) fn fine(&mut self, text: &str) {
        if self.problems() == 0 {
            self.lines.push((Verdict::Fine, printable(text)));
        }
    }

    pub(super) fn unless_ok(&mut self, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            self.problem(&format!("{error:#}"));
        }
    }

    pub(super) fn problems(&self) -> usize {
        self.lines.iter().filter(|(verdict, _)| *verdict == Verdict::Problem).count()
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(verdict, text)| {
            let verdict = match verdict {
                Verdict::Fine => "ok",
                Verdict::Warning => "warning",
                Verdict::Problem => "PROBLEM",
            };
            writeln!(f, "{verdict:8}{:12}{text}", self.subject)
        })
    }
}
