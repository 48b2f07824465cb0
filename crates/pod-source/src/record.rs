//! One state of one pod, as it is cached.

use std::sync::{Arc, Mutex, OnceLock};

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec, PodStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use podwright_core::pod::PodExt;
use podwright_json::Raw;
use serde::Deserialize;

use crate::{Changes, PodEntry, PodJson, PodView, Removal, Source, decode, lock};

/// How a source caches its pods.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// As text if they come as text, and otherwise decoded.
    Packed,
    Decoded,
    Compact,
}

/// A record, with what the cache knows about it.
#[derive(Clone)]
pub(crate) struct Cached {
    pub(crate) record: Arc<Record>,
    pub(crate) source: Source,
    pub(crate) changes: Changes,
    pub(crate) removal: Option<Removal>,
    /// Only lookups see it.
    pub(crate) is_hidden: bool,
}

impl std::ops::Deref for Cached {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

pub(crate) struct Record {
    body: Body,
    pub(crate) unknown_fields: Box<[String]>,
    /// Its text has fields under `status` that its structs lack.
    has_unknown_status: bool,
    /// Of a whole pod, it is made when it is first needed.
    view: OnceLock<Arc<PodView>>,
}

enum Body {
    #[cfg_attr(not(feature = "api"), expect(dead_code))]
    Packed(Arc<PodJson>, Arc<Unpacked>),
    Decoded(Arc<Pod>),
    Compact(Arc<PodView>),
}

/// Holds a packed pod's structs while they are likely to be asked for.
pub(crate) type Unpacked = Mutex<Option<Arc<Pod>>>;

impl Record {
    pub(crate) fn new(PodEntry { pod, unknown_fields, .. }: PodEntry, form: Form) -> Self {
        match form {
            Form::Compact => Self::compact(PodView::from(&*pod)),
            Form::Packed | Form::Decoded => Self::with(Body::Decoded(pod), unknown_fields),
        }
    }

    pub(crate) fn compact(view: PodView) -> Self {
        Self::with(Body::Compact(Arc::new(view)), Vec::new())
    }

    /// `entry` was decoded from `json`. The record has its structs until the caller takes them out.
    #[cfg(feature = "api")]
    pub(crate) fn packed(
        json: &str,
        entry: PodEntry,
        has_unknown_status: bool,
    ) -> (Self, Arc<Unpacked>) {
        let json = Arc::new(PodJson::new(json, &entry));
        let unpacked = Arc::new(Mutex::new(Some(entry.pod)));
        let record = Self::with(Body::Packed(json, unpacked.clone()), entry.unknown_fields);
        (Self { has_unknown_status, ..record }, unpacked)
    }

    fn with(body: Body, unknown_fields: Vec<String>) -> Self {
        Self {
            body,
            unknown_fields: unknown_fields.into(),
            has_unknown_status: false,
            view: OnceLock::new(),
        }
    }

    pub(crate) fn uid(&self) -> &str {
        self.identity()[0]
    }

    pub(crate) fn full_name(&self) -> (&str, &str) {
        let [_, namespace, name] = self.identity();
        (namespace, name)
    }

    fn identity(&self) -> [&str; 3] {
        match &self.body {
            Body::Packed(json, _) => json.identity(),
            Body::Decoded(pod) => [pod.uid(), pod.namespace(), pod.name()],
            Body::Compact(view) => [view.uid(), view.namespace(), view.name()],
        }
    }

    pub(crate) fn view(&self) -> &Arc<PodView> {
        let make = |view: &dyn Fn() -> PodView| self.view.get_or_init(|| Arc::new(view()));
        match &self.body {
            Body::Packed(json, _) => make(&|| {
                PodView::from_json(json.as_str()).unwrap_or_else(|_| PodView::from(&*self.pod()))
            }),
            Body::Decoded(pod) => make(&|| PodView::from(&**pod)),
            Body::Compact(view) => view,
        }
    }

    pub(crate) fn pod(&self) -> Arc<Pod> {
        match &self.body {
            Body::Packed(json, unpacked) => lock(unpacked).clone().unwrap_or_else(|| {
                let mut pod = decode::pod(json.as_str(), &mut drop).expect("it was decoded before");
                decode::shrink(&mut pod);
                Arc::new(pod)
            }),
            Body::Decoded(pod) => pod.clone(),
            Body::Compact(_) => unreachable!("a compact source has no handle for whole pods"),
        }
    }

    /// Makes later calls of [`pod`](Self::pod) free.
    pub(crate) fn keep_decoded(&self) {
        if let Body::Packed(_, unpacked) = &self.body {
            let pod = self.pod();
            *lock(unpacked) = Some(pod);
        }
    }

    pub(crate) fn json(&self) -> Arc<PodJson> {
        match &self.body {
            Body::Packed(json, _) => json.clone(),
            _ => Arc::new(PodJson::from(&*self.pod())),
        }
    }

    /// What differs in the whole pod.
    pub(crate) fn changes_since(&self, old: &Self) -> Changes {
        let new = self.pod();
        let is_status_known = !(old.has_unknown_status || self.has_unknown_status);
        let of_text = match (&old.body, &self.body) {
            (Body::Packed(old, _), Body::Packed(json, _)) => {
                changes_in_text(old, json, &new, is_status_known)
            }
            _ => None,
        };
        let mut changes = of_text.unwrap_or_else(|| Changes::between(&old.pod(), &new));
        changes.spec |= old.unknown_fields != self.unknown_fields;
        changes
    }
}

/// Decodes only those parts of the old pod whose text differs. Most events are of the status, and
/// if all its fields are known, its text decides: a server writes an equal status the same way.
/// Two releases of the server may not, so it does not decide for a pod that was only listed again.
fn changes_in_text(
    old: &PodJson,
    new: &PodJson,
    pod: &Pod,
    is_status_known: bool,
) -> Option<Changes> {
    #[derive(Deserialize)]
    #[serde(bound = "'de: 'a")]
    struct Parts<'a> {
        metadata: Raw<'a>,
        spec: Raw<'a>,
        status: Raw<'a>,
    }
    fn part<'a, T: Deserialize<'a>>(Raw(json): Raw<'a>) -> Option<T> {
        podwright_json::from_str(json).ok()
    }

    let (old, new): (Parts, Parts) = (part(Raw(old.as_str()))?, part(Raw(new.as_str()))?);
    let metadata: ObjectMeta = part(old.metadata)?;
    let text_decides =
        is_status_known && metadata.resource_version != pod.metadata.resource_version;
    Some(Changes {
        spec: old.spec != new.spec && Some(part::<PodSpec>(old.spec)?) != pod.spec,
        status: old.status != new.status
            && (text_decides || Some(part::<PodStatus>(old.status)?) != pod.status),
        ..Changes::in_metadata(&metadata, &pod.metadata)
    })
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.unknown_fields == other.unknown_fields
            && match (&self.body, &other.body) {
                (Body::Packed(a, _), Body::Packed(b, _)) => a == b,
                (Body::Decoded(a), Body::Decoded(b)) => a == b,
                (Body::Compact(a), Body::Compact(b)) => a == b,
                _ => false,
            }
    }
}
