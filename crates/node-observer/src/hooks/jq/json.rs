//! jaq's values as the text that jq would print.

use std::io;

use jaq_json::Val;
use jaq_std::ValT;
use serde::{Serialize, Serializer, ser::Error};

use super::FilterError;

const MAX_BYTES: usize = 4 << 20;
const MAX_LEVELS: usize = 127;

pub(super) fn write(value: &Val, sorts_keys: bool) -> Result<String, FilterError> {
    let mut text = Bounded(Vec::new());
    match serde_json::to_writer(&mut text, &Json { value, sorts_keys, level: 0 }) {
        Ok(()) => Ok(String::from_utf8_lossy(&text.0).into_owned()),
        Err(error) if error.is_io() => Err(FilterError::ResultTooLarge(MAX_BYTES)),
        Err(error) => Err(FilterError::NotJson(error)),
    }
}

/// jq has one type of number, so `4 / 2` is `2`, and can be an index.
pub(super) fn whole(number: f64) -> Option<isize> {
    (number.fract() == 0.0 && number.abs() < 1e17).then_some(number as isize)
}

struct Json<'a> {
    value: &'a Val,
    sorts_keys: bool,
    level: usize,
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.level > MAX_LEVELS {
            return Err(S::Error::custom(format_args!("it has over {MAX_LEVELS} levels")));
        }
        let inner = |value| Json { value, level: self.level + 1, ..*self };
        match self.value {
            Val::Null => out.serialize_unit(),
            Val::Bool(value) => out.serialize_bool(*value),
            Val::Num(_) => {
                let number = self.value.as_f64().unwrap_or_default();
                match self.value.as_isize().or(whole(number)) {
                    Some(whole) => whole.serialize(out),
                    None => out.serialize_f64(number.clamp(f64::MIN, f64::MAX)),
                }
            }
            Val::BStr(text) | Val::TStr(text) => out.serialize_str(&String::from_utf8_lossy(text)),
            Val::Arr(items) => out.collect_seq(items.iter().map(inner)),
            Val::Obj(members) => {
                let mut members: Vec<_> = members.iter().collect();
                if self.sorts_keys {
                    members.sort_by_key(|(key, _)| *key);
                }
                out.collect_map(members.into_iter().map(|(key, value)| (inner(key), inner(value))))
            }
        }
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
