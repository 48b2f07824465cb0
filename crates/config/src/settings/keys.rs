//! Takes typed values out of the configuration, and collects all that is wrong with it.

use std::{net::IpAddr, ops::RangeInclusive, path::PathBuf, str::FromStr, time::Duration};

pub(super) use podwright_core::duration::parse as parse_duration;
use serde_json::{Map, Value};

use crate::flags::Override;

/// The keys that have not been read yet. A key is a path such as `authorization.mode`.
///
/// A getter gives `None` for a key that is unset or bad, so that reading goes on with its default.
pub(super) struct Keys {
    pub(super) unread: Map<String, Value>,
    /// The values that are honoured, by their whole keys.
    pub(super) taken: Map<String, Value>,
    overrides: Vec<Override>,
    /// Relative paths in the file start from its folder.
    folder: PathBuf,
    pub(super) problems: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Keys {
    pub(super) fn new(file: Map<String, Value>, folder: PathBuf, overrides: Vec<Override>) -> Self {
        let (taken, problems, warnings) = Default::default();
        Self { unread: file, taken, overrides, folder, problems, warnings }
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Value> {
        self.discard(key).inspect(|value| drop(self.taken.insert(key.into(), value.clone())))
    }

    /// Takes a value that is not to be shown: one that is not honoured, or may be a secret.
    pub(super) fn discard(&mut self, key: &str) -> Option<Value> {
        let in_file = remove(&mut self.unread, key);
        let flag = self.flag_for(key).map(|flag| flag.value.clone());
        flag.or(in_file).filter(|value| !value.is_null())
    }

    /// The value, which stays unread.
    pub(super) fn peek(&self, key: &str) -> Option<&Value> {
        let mut path = key.split('.');
        let section = self.unread.get(path.next()?);
        let in_file = section.and_then(|section| path.try_fold(section, |it, name| it.get(name)));
        self.flag_for(key).map(|flag| &flag.value).or(in_file).filter(|value| !value.is_null())
    }

    fn flag_for(&self, key: &str) -> Option<&Override> {
        self.overrides.iter().find(|flag| flag.key == key)
    }

    /// Records a problem under the name by which the user set the key.
    pub(super) fn problem(&mut self, key: &str, what: &str) {
        let name = self.flag_for(key).map_or(key, |flag| flag.flag);
        self.problems.push(format!("{}: {what}", name.escape_debug()));
    }

    pub(super) fn warn(&mut self, key: &str, what: &str) {
        let name = self.flag_for(key).map_or(key, |flag| flag.flag);
        self.warnings.push(format!("{} {what}", name.escape_debug()));
    }

    /// Passes `parsed` on, and records a problem if there is none.
    pub(super) fn expect<T>(
        &mut self,
        key: &str,
        value: &Value,
        expected: &str,
        parsed: Option<T>,
    ) -> Option<T> {
        if parsed.is_none() {
            self.problem(key, &format!("{} is not {expected}", visible(value)));
        }
        parsed
    }

    pub(super) fn boolean(&mut self, key: &str) -> Option<bool> {
        let value = self.take(key)?;
        self.as_boolean(key, &value)
    }

    pub(super) fn as_boolean(&mut self, key: &str, value: &Value) -> Option<bool> {
        let expected = with_quote_hint::<bool>(value, "true or false".into());
        self.expect(key, value, &expected, value.as_bool())
    }

    /// Zero stands for the default, as it does for the kubelet, unless `range` has it.
    pub(super) fn integer(&mut self, key: &str, range: RangeInclusive<i64>) -> Option<i64> {
        let value = self.take(key).filter(|value| *value != 0.0 || range.contains(&0))?;
        // Some generators write every number with a point.
        let whole = value.as_f64().filter(|number| number.fract() == 0.0).map(|n| n as i64);
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        let expected = with_quote_hint::<i64>(&value, expected);
        self.expect(key, &value, &expected, whole.filter(|n| range.contains(n)))
    }

    pub(super) fn count(&mut self, key: &str, least: i64) -> Option<u32> {
        self.integer(key, least..=i32::MAX.into())?.try_into().ok()
    }

    /// The text, even if it is empty.
    pub(super) fn any_text(&mut self, key: &str) -> Option<String> {
        let value = self.take(key)?;
        self.expect(key, &value, "text; put it in quotes", value.as_str().map(String::from))
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        self.any_text(key).filter(|text| !text.is_empty())
    }

    pub(super) fn choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        let value = self.take(key).filter(|value| value != "")?;
        let chosen = choices.iter().copied().find(|choice| value == *choice);
        self.expect(key, &value, &choices.join(" or "), chosen)
    }

    pub(super) fn path(&mut self, key: &str) -> Option<PathBuf> {
        let path = self.text(key)?;
        let path = self.resolve(key, path);
        self.taken.insert(key.into(), path.to_string_lossy().into());
        Some(path)
    }

    pub(super) fn resolve(&self, key: &str, path: String) -> PathBuf {
        if self.flag_for(key).is_some() { path.into() } else { self.folder.join(path) }
    }

    /// kubeadm writes `0s` for each duration that it leaves at its default.
    pub(super) fn duration(
        &mut self,
        key: &str,
        range: RangeInclusive<Duration>,
    ) -> Option<Duration> {
        let value = self.take(key).filter(|value| value != "")?;
        let parsed = value.as_str().and_then(parse_duration);
        if parsed.is_some_and(|duration| duration.is_zero()) {
            return None;
        }
        let expected =
            format!("a duration such as 1m30s, from {:?} to {:?}", range.start(), range.end());
        self.expect(key, &value, &expected, parsed.filter(|duration| range.contains(duration)))
    }

    pub(super) fn list(&mut self, key: &str) -> Vec<Value> {
        let Some(value) = self.take(key) else { return Vec::new() };
        self.expect(key, &value, "a list", value.as_array().cloned()).unwrap_or_default()
    }

    pub(super) fn map(&mut self, key: &str) -> Option<Map<String, Value>> {
        let value = self.take(key)?;
        self.expect(key, &value, "a map", value.as_object().cloned())
    }

    /// The file's map, with the flag's entries laid over it.
    pub(super) fn merged_map(&mut self, key: &str) -> Map<String, Value> {
        let in_file = remove(&mut self.unread, key).filter(|value| !value.is_null());
        let mut merged = Map::new();
        if let Some(value) = in_file {
            match value {
                Value::Object(entries) => merged = entries,
                _ => self.problems.push(format!("{key}: {} is not a map", visible(&value))),
            }
        }
        merged.extend(self.map(key).unwrap_or_default());
        self.taken.insert(key.into(), merged.clone().into());
        merged
    }

    pub(super) fn ip(&mut self, key: &str, value: &Value) -> Option<IpAddr> {
        let parsed = value.as_str().and_then(|text| text.trim().parse().ok());
        self.expect(key, value, "an IP address", parsed)
    }
}

/// People write `cpu: 1` as well as `cpu: "1"`.
pub(super) fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// As JSON, with escapes for what the eye would miss, such as a no-break space.
fn visible(value: &Value) -> String {
    let shown = |c: char| if c.is_ascii() { c.into() } else { c.escape_debug().to_string() };
    value.to_string().chars().take(80).map(shown).collect()
}

/// Names the cause if the value is text that would be a `T` without its quotes.
fn with_quote_hint<T: FromStr>(value: &Value, expected: String) -> String {
    if value.as_str().is_some_and(|text| text.parse::<T>().is_ok()) {
        return format!("{expected}, but text; take away the quotes");
    }
    expected
}

fn remove(keys: &mut Map<String, Value>, path: &str) -> Option<Value> {
    match path.split_once('.') {
        Some((first, rest)) => remove(keys.get_mut(first)?.as_object_mut()?, rest),
        None => keys.remove(path),
    }
}
