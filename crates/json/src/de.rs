//! The deserializer. What is generic is kept short, since it is compiled anew for every type.

use std::borrow::Cow;

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, Error as _, Expected, IgnoredAny, MapAccess, SeqAccess, Unexpected,
        Visitor, value::BorrowedStrDeserializer,
    },
};
use serde_json::{Error, Number, Result};

use crate::scan;

const MAX_DEPTH: usize = 128;
/// The name by which [`Raw`] asks for a value's text.
const RAW: &str = "$podwright_json::Raw";

/// A value's text, as a part of the input. If it is an object or an array, it has not been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename = "$podwright_json::Raw")]
pub struct Raw<'a>(pub &'a str);

pub(crate) struct Reader<'de, 'a> {
    json: &'de str,
    at: usize,
    /// The objects and arrays that are open.
    path: Vec<Step>,
    ignored: Option<&'a mut dyn FnMut(String)>,
}

enum Step {
    /// Where the key of the present member starts, or 0 before the first.
    Member(usize),
    /// How many items have begun.
    Items(usize),
}

impl<'de, 'a> Reader<'de, 'a> {
    pub(crate) fn new(json: &'de str, ignored: Option<&'a mut dyn FnMut(String)>) -> Self {
        Self { json, at: 0, path: Vec::with_capacity(16), ignored }
    }

    pub(crate) fn read<T: Deserialize<'de>>(mut self) -> Result<T> {
        match T::deserialize(&mut self) {
            Ok(value) if self.peek().is_none() => Ok(value),
            Ok(_) => Err(self.locate(&Error::custom("trailing characters"))),
            Err(error) => Err(self.locate(&error)),
        }
    }

    /// `serde_json` takes an error's line and column from the end of its message.
    fn locate(&self, error: &Error) -> Error {
        let lines = self.json.as_bytes()[..self.at].split(|byte| *byte == b'\n');
        let (line, column) = lines.fold((0, 0), |(line, _), text| (line + 1, text.len() + 1));
        Error::custom(format_args!("{error} at line {line} column {column}"))
    }

    fn rest(&self) -> &'de [u8] {
        &self.json.as_bytes()[self.at..]
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, length: usize) -> &'de str {
        self.at += length;
        &self.json[self.at - length..self.at]
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.peek() != Some(byte) {
            return Err(malformed());
        }
        self.at += 1;
        Ok(())
    }

    fn takes(&mut self, word: &str) -> bool {
        let is_next =
            self.peek() == word.bytes().next() && self.rest().starts_with(word.as_bytes());
        self.at += if is_next { word.len() } else { 0 };
        is_next
    }

    fn takes_null(&mut self) -> bool {
        self.peek() == Some(b'n') && self.takes("null")
    }

    fn string(&mut self, expected: &dyn Expected) -> Result<Cow<'de, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.mismatch(expected));
        }
        let (length, has_escapes) = scan::string(self.rest()).ok_or_else(malformed)?;
        if has_escapes {
            return serde_json::from_str(self.take(length))
                .map(Cow::Owned)
                .map_err(|_| malformed());
        }
        self.at += length;
        Ok(Cow::Borrowed(&self.json[self.at - length + 1..self.at - 1]))
    }

    fn number(&mut self, expected: &dyn Expected) -> Result<Number> {
        if !matches!(self.peek(), Some(b'-' | b'0'..=b'9')) {
            return Err(self.mismatch(expected));
        }
        let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        self.take(self.rest().iter().take_while(is_part).count()).parse().map_err(|_| malformed())
    }

    fn boolean(&mut self, expected: &dyn Expected) -> Result<bool> {
        let is_true = self.takes("true");
        if is_true || self.takes("false") { Ok(is_true) } else { Err(self.mismatch(expected)) }
    }

    /// Passes over a value, and returns its text.
    fn skip(&mut self) -> Result<&'de str> {
        let (first, start) = (self.peek(), self.at);
        match first {
            Some(b'{' | b'[') => self.at += scan::nested(self.rest()).ok_or_else(malformed)?,
            Some(b'"') => self.at += scan::string(self.rest()).ok_or_else(malformed)?.0,
            Some(b't' | b'f') => _ = self.boolean(&"a value")?,
            _ if self.takes_null() => {}
            _ => _ = self.number(&"a value")?,
        }
        Ok(&self.json[start..self.at])
    }

    fn ignore(&mut self) -> Result<()> {
        let value = self.skip()?;
        let Some(ignored) = &mut self.ignored else { return Ok(()) };
        serde_json::from_str::<IgnoredAny>(value).map_err(|_| malformed())?;
        let mut path = String::new();
        for step in &self.path {
            match *step {
                Step::Items(begun) => path += &format!("[{}]", begun - 1),
                Step::Member(key) => {
                    path += if path.is_empty() { "" } else { "." };
                    path += &Reader::new(&self.json[key..], None).string(&"a key")?;
                }
            }
        }
        ignored(path);
        Ok(())
    }

    fn open(&mut self, bracket: u8, expected: &dyn Expected) -> Result<()> {
        if self.peek() != Some(bracket) {
            return Err(self.mismatch(expected));
        } else if self.path.len() == MAX_DEPTH {
            return Err(Error::custom("recursion limit exceeded"));
        }
        self.at += 1;
        self.path.push(if bracket == b'{' { Step::Member(0) } else { Step::Items(0) });
        Ok(())
    }

    /// Moves to the next key or item, if there is one.
    fn advance(&mut self) -> Result<bool> {
        if matches!(self.peek(), Some(b'}' | b']')) {
            return Ok(false);
        }
        if !matches!(self.path.last(), Some(Step::Member(0) | Step::Items(0))) {
            self.expect(b',')?;
        }
        match (self.peek(), self.path.last_mut()) {
            (Some(b'"'), Some(Step::Member(key))) => *key = self.at,
            (_, Some(Step::Items(begun))) => *begun += 1,
            _ => return Err(malformed()),
        }
        Ok(true)
    }

    fn close(&mut self) -> Result<()> {
        let is_object = matches!(self.path.pop(), Some(Step::Member(_)));
        self.expect(if is_object { b'}' } else { b']' })
    }

    /// It does not quote the value, which may be secret.
    #[cold]
    fn mismatch(&mut self, expected: &dyn Expected) -> Error {
        let found = match self.peek() {
            Some(b'{') => "map",
            Some(b'[') => "sequence",
            Some(b'"') => "string",
            Some(b't' | b'f') => "boolean",
            Some(b'n') => "null",
            Some(b'-' | b'0'..=b'9') => "number",
            _ => return malformed(),
        };
        Error::invalid_type(Unexpected::Other(found), expected)
    }
}

#[cold]
fn malformed() -> Error {
    Error::custom("malformed JSON")
}

/// Defines methods of `Deserializer` as calls of another.
macro_rules! forward {
    ($to:ident: $($method:ident($($unused:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value> {
            self.$to(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            Some(b'{') => self.deserialize_map(visitor),
            Some(b'[') => self.deserialize_seq(visitor),
            Some(b'"') => self.deserialize_str(visitor),
            Some(b't' | b'f') => self.deserialize_bool(visitor),
            _ if self.takes_null() => visitor.visit_unit(),
            _ => self.deserialize_f64(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.open(b'{', &visitor)?;
        let value = visitor.visit_map(&mut *self);
        if value.is_ok() {
            self.close()?;
        }
        value
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.open(b'[', &visitor)?;
        let value = visitor.visit_seq(&mut *self)?;
        self.close().map(|()| value)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.string(&visitor)? {
            Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
            Cow::Owned(text) => visitor.visit_string(text),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.boolean(&visitor)?;
        visitor.visit_bool(value)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.number(&visitor)?.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.takes_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == RAW {
            return visitor.visit_newtype_struct(BorrowedStrDeserializer::new(self.skip()?));
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.ignore()?;
        visitor.visit_unit()
    }

    forward!(deserialize_map: deserialize_struct(&'static str, &'static [&'static str]));
    forward!(deserialize_str: deserialize_string() deserialize_identifier());
    forward!(deserialize_f64: deserialize_i32() deserialize_i64() deserialize_u32());
    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u64 f32 char bytes byte_buf unit unit_struct tuple tuple_struct enum
    }
}

impl<'de> MapAccess<'de> for Reader<'de, '_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if self.advance()? { seed.deserialize(self).map(Some) } else { Ok(None) }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        self.expect(b':')?;
        seed.deserialize(self)
    }
}

impl<'de> SeqAccess<'de> for Reader<'de, '_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.next_key_seed(seed)
    }
}
