//! How long the work on volumes has taken, under the kubelet's names.

use std::{collections::BTreeMap, sync::Mutex};

use podwright_core::{histogram::Histogram, sync::lock};
use tokio::time::Instant;

pub(crate) const BOUNDS: [f64; 13] =
    [0.1, 0.25, 0.5, 1., 2.5, 5., 10., 15., 25., 50., 120., 300., 600.];

/// One series of `storage_operation_duration_seconds`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Operation {
    /// Such as `volume_mount`.
    pub name: &'static str,
    /// The driver.
    pub driver: String,
    /// Whether the volume was written as an in-tree kind.
    pub is_migrated: bool,
    /// Whether it succeeded.
    pub is_success: bool,
}

#[derive(Default)]
pub(super) struct Operations(Mutex<BTreeMap<Operation, Histogram>>);

impl Operations {
    pub(super) async fn timed<T, E>(
        &self,
        name: &'static str,
        (driver, is_migrated): (&str, bool),
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (began, result) = (Instant::now(), work.await);
        let key =
            Operation { name, driver: driver.into(), is_migrated, is_success: result.is_ok() };
        lock(&self.0).entry(key).or_insert_with(|| Histogram::new(BOUNDS)).record(began.elapsed());
        result
    }

    pub(super) fn read(&self) -> BTreeMap<Operation, Histogram> {
        lock(&self.0).clone()
    }
}
