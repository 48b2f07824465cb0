//! From YAML or JSON to values, and back from a field to its line.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Options, Spanned};

use super::problem::FieldError;

const LIMITS: &str = "it has more than 32 levels, 1,024 documents, 100,000 values or 4 MiB of text, \
    or too many aliases";

fn options() -> Options {
    serde_saphyr::options! {
        // A snippet would put the neighbouring lines, and any password on them, in the log.
        with_snippet: false,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_depth: 32,
            max_nodes: 100_000,
            max_total_scalar_bytes: 4 << 20,
            max_documents: 1024,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// The documents, without the empty ones.
pub(super) fn documents(text: &str) -> Result<Vec<Value>, FieldError> {
    serde_saphyr::from_str_multiple_with_options(text, options()).map_err(|error| {
        let message = error.to_string();
        let message = message.split(" at line ").next().unwrap_or_default();
        let message = if message.starts_with("budget breached") { LIMITS } else { message };
        let line = error.location().map(|location| location.line());
        FieldError {
            line,
            ..FieldError::new("", format!("cannot be read as YAML or JSON: {message}"))
        }
    })
}

/// Where each field of each document is.
pub(super) struct Lines(Vec<Spanned<Outline>>);

impl Lines {
    pub(super) fn of(text: &str) -> Self {
        Self(serde_saphyr::from_str_multiple_with_options(text, options()).unwrap_or_default())
    }

    /// The line of the field or, if that is missing, of the nearest one that should hold it.
    pub(super) fn find(&self, document: usize, field: &str) -> Option<u64> {
        let root = self.0.get(document)?;
        root.value.find(&format!(".{field}")).or(Some(root.referenced.line()))
    }
}

/// A value's members: the step to each, as `.name` or `[0]`, its line and its own members.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    fn find(&self, path: &str) -> Option<u64> {
        self.0.iter().find_map(|(step, line, members)| {
            let rest = path.strip_prefix(step)?;
            let is_whole_step = rest.is_empty() || rest.starts_with(['.', '[']);
            is_whole_step.then(|| members.find(rest).unwrap_or(*line))
        })
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_str(&str));
    scalars!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, members)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), key.referenced.line(), members));
        }
        Ok(self)
    }
}
