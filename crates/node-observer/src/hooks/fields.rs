//! Taking a map apart, so that every error names its key and no key goes unread.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{BoxError, FieldError};

pub(super) struct Fields {
    /// As in `kubernetes[0].namespace`; empty at the top.
    path: String,
    unread: Map<String, Value>,
}

impl Fields {
    pub(super) fn new(path: String, value: Value) -> Result<Self, FieldError> {
        match value {
            Value::Object(unread) => Ok(Self { path, unread }),
            _ if path.is_empty() => {
                Err(FieldError::new("", "it must be a map, with configVersion: v1"))
            }
            _ => Err(FieldError::new(path, "it must be a map")),
        }
    }

    pub(super) fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    pub(super) fn error(&self, key: &str, problem: impl Into<BoxError>) -> FieldError {
        FieldError::new(self.path_of(key), problem)
    }

    /// `null` counts as absent.
    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, FieldError> {
        let value = self.unread.remove(key).unwrap_or_default();
        serde_json::from_value(value).map_err(|error| self.error(key, error))
    }

    /// An empty string counts as absent.
    pub(super) fn text(&mut self, key: &str) -> Result<Option<String>, FieldError> {
        Ok(self.take::<String>(key)?.filter(|text| !text.is_empty()))
    }

    pub(super) fn duration(&mut self, key: &str) -> Result<Option<Duration>, FieldError> {
        let problem = "it must be a duration, such as 90s or 5m";
        let text = self.text(key)?;
        let parse = |text: String| podwright_core::duration::parse(&text);
        text.map(|text| parse(text).ok_or_else(|| self.error(key, problem))).transpose()
    }

    pub(super) fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, FieldError> {
        self.take(key)?.ok_or_else(|| self.error(key, "it is required"))
    }

    pub(super) fn map(&mut self, key: &str) -> Result<Option<Self>, FieldError> {
        self.take(key)?.map(|value| Self::new(self.path_of(key), value)).transpose()
    }

    pub(super) fn maps(&mut self, key: &str) -> Result<Vec<Self>, FieldError> {
        let values = self.take::<Vec<Value>>(key)?.into_iter().flatten().enumerate();
        values.map(|(at, value)| Self::new(format!("{}[{at}]", self.path_of(key)), value)).collect()
    }

    /// Refuses the keys of shell-operator that we do not have.
    pub(super) fn refuse(&self, unsupported: &[&str]) -> Result<(), FieldError> {
        match unsupported.iter().find(|key| self.unread.contains_key(**key)) {
            Some(key) => Err(self.error(key, "podwright does not support it")),
            None => Ok(()),
        }
    }

    pub(super) fn finish(self) -> Result<(), FieldError> {
        self.unread.keys().next().map_or(Ok(()), |key| Err(self.error(key, "there is no such key")))
    }
}
