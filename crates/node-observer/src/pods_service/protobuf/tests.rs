//! The end-to-end tests compare the bytes with a real API server's.

use serde::{
    Deserialize, Deserializer,
    de::{
        IntoDeserializer, Visitor,
        value::{self, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::*;

/// Gives a type a value for every field that it has, and one item for every list and map.
#[derive(Clone, Copy)]
struct Everything;

impl IntoDeserializer<'_> for Everything {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

type Made<T> = Result<T, value::Error>;

impl<'de> Deserializer<'de> for Everything {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_i32(1)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_bool(true)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_str("2020-01-01T00:00:00Z")
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Made<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_seq(SeqDeserializer::new([self].into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Made<V::Value> {
        visitor.visit_map(MapDeserializer::new([("key", self)].into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Made<V::Value> {
        let is_served = |field: &&&str| {
            !matches!((name, **field), ("Pod", "apiVersion" | "kind") | (_, "managedFields"))
        };
        visitor
            .visit_map(MapDeserializer::new(fields.iter().filter(is_served).map(|it| (*it, self))))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

#[test]
fn the_table_has_every_field_of_a_pod() {
    let pod = Pod::deserialize(Everything).unwrap();
    let bytes = encode(&pod).unwrap_or_else(|error| panic!("{error}; add it to fields.txt"));
    let count =
        |text: &[u8], word: &[u8]| text.windows(word.len()).filter(|it| *it == word).count();
    // Each string and each time.
    let (text, time) = (b"2020-01-01T00:00:00Z", b"\x08\x80\xc2\xaf\xf0\x05\x10\x00");
    let expected = count(&serde_json::to_vec(&pod).unwrap(), text);
    assert!(expected > 500, "{expected}");
    assert_eq!(count(&bytes, text) + count(&bytes, time), expected);
}

#[test]
fn a_field_that_the_table_lacks_is_an_error() {
    let probe = serde_json::json!({"exec": {}, "newField": 1});
    let error = message("Probe", probe).unwrap_err().to_string();
    assert!(error.ends_with("the field newField of Probe has no number"), "{error}");
}
