//! From a pod's JSON to what is cached of it.

use std::sync::{Arc, Mutex};

use crate::{
    PodEntry, PodView, decode, lock,
    record::{Form, Record, Unpacked},
    transform::Transform,
};

/// One is enough to refuse a pod; a few make a useful message.
const MAX_UNKNOWN_FIELDS: usize = 32;

impl PodEntry {
    /// Decodes a pod as the API source does, and so notes its unknown fields.
    ///
    /// # Errors
    /// If it is no pod. The message may quote a value.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        whole(json, &Transform::default(), &mut false)
    }
}

fn whole(
    json: &str,
    transform: &Transform,
    has_unknown_status: &mut bool,
) -> serde_json::Result<PodEntry> {
    let mut unknown_fields = Vec::new();
    let mut pod = decode::pod(json, &mut |path| {
        *has_unknown_status |= path.starts_with("status.");
        if path.starts_with("spec.") && unknown_fields.len() < MAX_UNKNOWN_FIELDS {
            unknown_fields.push(path);
        }
    })?;
    transform.apply(&mut pod);
    decode::shrink(&mut pod);
    Ok(PodEntry { unknown_fields, ..pod.into() })
}

pub(crate) struct Decoder {
    form: Form,
    transform: Transform,
    /// The last pod keeps its structs until the next comes, so that an event is decoded once for
    /// all subscribers, and a list does not pile them up.
    last: Mutex<Arc<Unpacked>>,
}

impl Decoder {
    pub(crate) fn new(form: Form, transform: Transform) -> Self {
        Self { form, transform, last: Mutex::default() }
    }

    pub(super) fn decode(&self, json: &str) -> serde_json::Result<Record> {
        let is_as_sent = !self.transform.is_set();
        match self.form {
            Form::Compact if is_as_sent => PodView::from_json(json).map(Record::compact),
            // The text is handed out as one line, and a list may come pretty-printed.
            Form::Packed if is_as_sent && !json.contains('\n') && !json.contains('\r') => {
                let mut last = lock(&self.last);
                *lock(&last) = None;
                let mut has_unknown_status = false;
                let entry = whole(json, &self.transform, &mut has_unknown_status)?;
                let record;
                (record, *last) = Record::packed(json, entry, has_unknown_status);
                Ok(record)
            }
            form => Ok(Record::new(whole(json, &self.transform, &mut false)?, form)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Changes;

    fn packed(json: &str) -> Record {
        Decoder::new(Form::Packed, Transform::default()).decode(json).unwrap()
    }

    #[test]
    fn a_pod_that_another_server_lists_in_other_words_is_unchanged() {
        let with = |condition: &str| {
            let head = r#""metadata":{"resourceVersion":"7"},"spec":{"containers":[]}"#;
            packed(&format!(r#"{{{head},"status":{{"conditions":[{condition}]}}}}"#))
        };
        let old = with(r#"{"type":"Ready","status":"True","lastProbeTime":null}"#);
        let same = with(r#"{"status":"True","type":"Ready"}"#);
        assert_eq!(same.changes_since(&old), Changes::default());
        assert!(with(r#"{"type":"Ready","status":"False"}"#).changes_since(&old).status);
    }

    #[test]
    fn a_pods_json_is_one_line_however_it_came() {
        for space in ["\n", "\r"] {
            let json = packed(&format!(r#"{{"metadata":{space}{{"uid":"1"}}}}"#)).json();
            assert!(json.as_str().contains(r#""uid":"1""#) && !json.as_str().contains(space));
        }
    }
}
