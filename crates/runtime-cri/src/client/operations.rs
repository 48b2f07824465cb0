//! Counts the calls to the runtime, under the names that the kubelet's metrics give them.

use std::{sync::Mutex, time::Duration};

use podwright_core::sync::lock;
use podwright_runtime::Operation;

#[derive(Default)]
pub(super) struct Operations(Mutex<Vec<Operation>>);

impl Operations {
    pub(super) fn record(&self, name: &'static str, took: Duration, has_failed: bool) {
        let mut all = lock(&self.0);
        let index = all.binary_search_by_key(&name, |known| known.name).unwrap_or_else(|index| {
            all.insert(index, Operation::new(name));
            index
        });
        all[index].record(took, has_failed);
    }

    pub(super) fn read(&self) -> Vec<Operation> {
        lock(&self.0).clone()
    }
}
