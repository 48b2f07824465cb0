//! What a hook writes to `METRICS_PATH`.

use std::collections::BTreeMap;

use podwright_core::json::or_default;
use serde::Deserialize;

const MAX_BUCKETS: usize = 64;
/// Of a series' name, group and labels together.
const MAX_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(in crate::hooks) enum MetricError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it needs add, set or observe with a value, or expire with a group")]
    Action,
    #[error("a counter cannot go down")]
    Negative,
    #[error("observe needs 1 to {MAX_BUCKETS} rising buckets")]
    Buckets,
    #[error("{0:.80?} cannot be the name of a metric, or begins with podwright_")]
    Name(String),
    #[error("{0:.80?} cannot be the name of a label")]
    Label(String),
    #[error("its name, group and labels have more than {MAX_BYTES} bytes")]
    TooLong,
    #[error("{0} is in use with another type or other buckets")]
    Taken(String),
    #[error("the hook has {0} series already")]
    TooMany(usize),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Operation {
    pub(super) name: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) group: String,
    pub(super) labels: Option<BTreeMap<String, String>>,
    action: String,
    value: Option<f64>,
    add: Option<f64>,
    set: Option<f64>,
    #[serde(deserialize_with = "or_default")]
    buckets: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Counter,
    Gauge,
    Histogram(Vec<f64>),
}

impl Operation {
    /// The type of its metric and the value; `None` if it expires its group.
    pub(super) fn check(&self) -> Result<Option<(Type, f64)>, MetricError> {
        let Self { name, group, buckets, .. } = self;
        let (kind, value) = match (self.action.as_str(), self.value, self.add, self.set) {
            (_, _, Some(value), None) | ("add", Some(value), None, None) => (Type::Counter, value),
            (_, _, None, Some(value)) | ("set", Some(value), None, None) => (Type::Gauge, value),
            ("observe", Some(value), None, None) => {
                if !(1..=MAX_BUCKETS).contains(&buckets.len())
                    || !buckets.is_sorted_by(|a, b| a < b)
                {
                    return Err(MetricError::Buckets);
                }
                (Type::Histogram(buckets.clone()), value)
            }
            ("expire", _, None, None) if !group.is_empty() => return Ok(None),
            _ => return Err(MetricError::Action),
        };
        let labels = || self.labels.iter().flatten();
        let is_reserved = |key: &str| key.starts_with("__") || (key == "le" && !buckets.is_empty());
        let bytes: usize = labels().map(|(key, value)| key.len() + value.len()).sum();
        if kind == Type::Counter && value < 0.0 {
            Err(MetricError::Negative)
        } else if !is_identifier(&name.replace(':', "_")) || name.starts_with("podwright_") {
            Err(MetricError::Name(name.clone()))
        } else if let Some((key, _)) = labels().find(|it| !is_identifier(it.0) || is_reserved(it.0))
        {
            Err(MetricError::Label(key.clone()))
        } else if name.len() + group.len() + bytes > MAX_BYTES {
            Err(MetricError::TooLong)
        } else {
            Ok(Some((kind, value)))
        }
    }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
