//! Ending a filter that would not end.
//!
//! jaq has no limits of its own, but it asks for its table of terms at every step. That call
//! cannot fail, so the way out is to unwind, which no `try` in the filter can catch.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use jaq_core::{DataT, Lut, data::HasLut};
use jaq_json::Val;

use super::FilterError;

const MAX_STEPS: u32 = 250_000;
const MAX_RECURSION_BYTES: usize = 4 << 20;
/// Room to drop a value that gained a level at every step. Only what is used becomes memory.
pub(super) const THREAD_STACK_BYTES: usize = 128 << 20;

/// The native `range` counts without taking steps; the pipe makes each number one.
pub(super) const GUARDED: &str = "def range($from; $to; $by): _range($from; $to; $by) | .;";

pub(super) struct Metered;

impl DataT for Metered {
    type V<'a> = Val;
    type Data<'a> = Meter<'a>;
}

pub(super) struct Budget {
    steps: Cell<u32>,
    stack_start: usize,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self { steps: Cell::new(0), stack_start: stack_position() }
    }

    pub(super) fn meter<'a>(&'a self, terms: &'a Lut<Metered>) -> Meter<'a> {
        Meter { budget: self, terms }
    }
}

#[derive(Clone)]
pub(super) struct Meter<'a> {
    budget: &'a Budget,
    terms: &'a Lut<Metered>,
}

struct Spent(FilterError);

impl<'a> HasLut<'a, Metered> for Meter<'a> {
    fn lut(&self) -> &'a Lut<Metered> {
        let Budget { steps, stack_start } = self.budget;
        steps.set(steps.get() + 1);
        if steps.get() > MAX_STEPS {
            resume_unwind(Box::new(Spent(FilterError::TooManySteps(MAX_STEPS))));
        }
        if stack_start.abs_diff(stack_position()) > MAX_RECURSION_BYTES {
            resume_unwind(Box::new(Spent(FilterError::TooDeep)));
        }
        self.terms
    }
}

fn stack_position() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

/// Runs `evaluate`, and turns a spent budget or a panic in jaq into an error.
pub(super) fn catch<T>(
    evaluate: impl FnOnce() -> Result<T, FilterError>,
) -> Result<T, FilterError> {
    catch_unwind(AssertUnwindSafe(evaluate)).unwrap_or_else(|cause| {
        Err(cause.downcast::<Spent>().map_or(FilterError::Panic, |spent| spent.0))
    })
}
