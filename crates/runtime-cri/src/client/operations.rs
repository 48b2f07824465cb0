//! Counts the calls to the runtime, under the names that the kubelet's metrics give them.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use podwright_runtime::Operation;

#[derive(Default)]
pub(super) struct Operations(Mutex<Vec<Operation>>);

impl Operations {
    pub(super) fn record(&self, name: &'static str, took: Duration, has_failed: bool) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = all.binary_search_by_key(&name, |known| known.name).unwrap_or_else(|index| {
            all.insert(index, Operation::default());
            all[index].name = name;
            index
        });
        all[index].record(took, has_failed);
    }

    pub(super) fn read(&self) -> Vec<Operation> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
