//! The types in which pods are handed out.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::PodExt;

use crate::{
    PodEntry, PodJson, PodView,
    record::{Cached, Record},
};

/// A type in which a source hands out pods: [`Pod`], [`PodView`] or [`PodJson`].
#[expect(private_bounds, reason = "no other crate can add a shape")]
pub trait Shape: FromRecord + Clone + Debug + Send + Sync + 'static {}

impl Shape for Pod {}
impl Shape for PodView {}
impl Shape for PodJson {}

pub(crate) trait FromRecord {
    /// Whether a change outside the view is a change to it.
    const IS_WHOLE: bool = true;

    fn of(record: &Record) -> Arc<Self>;

    /// As `of`, for a lookup, which is likely to be repeated.
    fn kept(record: &Record) -> Arc<Self> {
        Self::of(record)
    }

    /// The UID, namespace and name.
    fn identity(&self) -> [&str; 3];

    fn write_json(&self, out: &mut String);
}

impl FromRecord for Pod {
    fn of(record: &Record) -> Arc<Self> {
        record.pod()
    }

    fn kept(record: &Record) -> Arc<Self> {
        record.keep_decoded();
        record.pod()
    }

    fn identity(&self) -> [&str; 3] {
        [self.uid(), self.namespace(), self.name()]
    }

    fn write_json(&self, out: &mut String) {
        PodJson::from(self).write_json(out);
    }
}

impl FromRecord for PodView {
    const IS_WHOLE: bool = false;

    fn of(record: &Record) -> Arc<Self> {
        record.view().clone()
    }

    fn identity(&self) -> [&str; 3] {
        [self.uid(), self.namespace(), self.name()]
    }

    fn write_json(&self, out: &mut String) {
        *out += &serde_json::to_string(self).expect("a view is JSON");
    }
}

impl FromRecord for PodJson {
    fn of(record: &Record) -> Arc<Self> {
        record.json()
    }

    fn identity(&self) -> [&str; 3] {
        self.identity()
    }

    fn write_json(&self, out: &mut String) {
        *out += self.as_str();
    }
}

impl Cached {
    /// For the answer to a lookup.
    pub(crate) fn entry<P: Shape>(&self) -> PodEntry<P> {
        self.entry_with(P::kept(self))
    }

    pub(crate) fn entry_with<P: Shape>(&self, pod: Arc<P>) -> PodEntry<P> {
        let unknown_fields = if P::IS_WHOLE { self.unknown_fields.to_vec() } else { Vec::new() };
        PodEntry { pod, changes: self.changes, removal: self.removal, unknown_fields }
    }
}
