//! A message as JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Op, PodUpdate, Shape};

/// What else is known of the pods stands beside them, by UID.
#[derive(Serialize)]
struct Details<'a> {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    changes: BTreeMap<&'a str, Vec<&'a str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    reasons: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unreadable: &'a [crate::UnreadablePod],
}

impl<P: Shape> PodUpdate<P> {
    /// Appends the message as one JSON object with no line break, as `podwright watch` prints it:
    /// `{"op":"ADD","source":"api","pods":[…]}`, and `changes`, `reasons` and `unreadable` where
    /// they apply.
    pub fn write_json(&self, out: &mut String) {
        out.extend([r#"{"op":""#, self.op.as_str(), r#"","source":""#, self.source.as_str()]);
        *out += r#"","pods":["#;
        let (changes, reasons) = Default::default();
        let mut details = Details { changes, reasons, unreadable: &self.unreadable };
        for (at, pod) in self.pods.iter().enumerate() {
            *out += if at == 0 { "" } else { "," };
            pod.pod.write_json(out);
            if self.op == Op::Update {
                details.changes.insert(pod.uid(), pod.changes.names().collect());
            }
            details.reasons.extend(pod.removal.map(|why| (pod.uid(), why.as_str())));
        }
        let details = serde_json::to_string(&details).expect("its keys are strings");
        out.extend([if details == "{}" { "]" } else { "]," }, &details[1..]]);
    }
}
