//! Presents a message to serde as its JSON would be.
//!
//! Only the fields that the schema names are entered, so no input can nest deeper than the schema does.

use std::marker::PhantomData;

use serde::de::{DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Error, Result};

use super::fields::{Fields, Value};
use super::malformed;
use super::schema::{Message, Schema, Type};

impl Schema {
    /// Reads a message into a type that names its fields as the JSON does.
    pub fn deserialize<W: DeserializeOwned>(self, message: &[u8]) -> Result<W> {
        read_value(PhantomData, Type::Message(self.0), Value::Bytes(message))
    }
}

fn read_value<'de, T: DeserializeSeed<'de>>(seed: T, r#type: Type, value: Value<'de>) -> Result<T::Value> {
    seed.deserialize(Field { number: 0, r#type, first: value, following: &mut Fields(&[]) })
}

/// A field of a message, at its first value. Go writes the values of a repeated field one after the other. Should one
/// come apart from the rest, serde refuses it as a duplicate.
struct Field<'a, 'de> {
    number: u64,
    r#type: Type,
    first: Value<'de>,
    following: &'a mut Fields<'de>,
}

impl<'a, 'de> Field<'a, 'de> {
    fn values(self, of: &Type) -> Values<'a, 'de> {
        Values { number: self.number, r#type: *of, next: Some(self.first), following: self.following }
    }
}

impl<'de> serde::Deserializer<'de> for Field<'_, 'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let within = || self.first.bytes().map(Fields);
        match self.r#type {
            // The server's JSON replaces what is not UTF-8 too.
            Type::String => visitor.visit_str(&String::from_utf8_lossy(self.first.bytes()?)),
            Type::Integer => visitor.visit_i64(self.first.number()?.cast_signed()),
            Type::Bool => visitor.visit_bool(self.first.number()? != 0),
            Type::Time => visitor.visit_i64(within()?.find(1)?.map_or(Ok(0), Value::number)?.cast_signed()),
            Type::Quantity => visitor.visit_str(&String::from_utf8_lossy(within()?.find_bytes(1)?)),
            Type::Message(schema) | Type::Inline(schema) => {
                visitor.visit_map(Members { schema, fields: within()?, outer: None, current: None })
            }
            Type::Repeated(of) => visitor.visit_seq(self.values(of)),
            Type::Map(of) => visitor.visit_map(Entries { values: self.values(of), current: Fields(&[]) }),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        // A field that the schema lacks would seem never to be set.
        debug_assert!(wanted.iter().all(|field| self.r#type.has(field)), "the schema lacks a field of {name}");
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier
    }
}

/// The fields of a message, by their names.
struct Members<'de> {
    schema: Message,
    fields: Fields<'de>,
    /// Where to go on after an inlined message.
    outer: Option<(Message, Fields<'de>)>,
    current: Option<(u64, Type, Value<'de>)>,
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        loop {
            let Some((number, value)) = self.fields.next()? else {
                let Some(outer) = self.outer.take() else { return Ok(None) };
                (self.schema, self.fields) = outer;
                continue;
            };
            match (self.schema.iter().find(|(each, ..)| *each == number), value) {
                // Go writes an empty string or time where its JSON leaves the field out.
                (None, _) | (Some((.., Type::String | Type::Time)), Value::Bytes([])) => {}
                (Some((.., Type::Inline(inner))), _) => {
                    self.outer = Some((self.schema, self.fields));
                    (self.schema, self.fields) = (inner, Fields(value.bytes()?));
                }
                (Some((_, name, r#type)), _) => {
                    self.current = Some((number, *r#type, value));
                    return seed.deserialize(name.into_deserializer()).map(Some);
                }
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (number, r#type, first) = self.current.take().ok_or_else(|| malformed("a value has no name"))?;
        seed.deserialize(Field { number, r#type, first, following: &mut self.fields })
    }
}

/// The values of a repeated field.
struct Values<'a, 'de> {
    number: u64,
    r#type: Type,
    next: Option<Value<'de>>,
    following: &'a mut Fields<'de>,
}

impl<'de> Values<'_, 'de> {
    fn next(&mut self) -> Result<Option<Value<'de>>> {
        self.next.take().map_or_else(|| self.following.next_if(self.number), |first| Ok(Some(first)))
    }
}

impl<'de> SeqAccess<'de> for Values<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.next()?.map(|value| read_value(seed, self.r#type, value)).transpose()
    }
}

/// A map is a repeated message with a key and a value.
struct Entries<'a, 'de> {
    values: Values<'a, 'de>,
    current: Fields<'de>,
}

impl<'de> MapAccess<'de> for Entries<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some(entry) = self.values.next()? else { return Ok(None) };
        self.current = Fields(entry.bytes()?);
        read_value(seed, Type::String, Value::Bytes(self.current.find_bytes(1)?)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        read_value(seed, self.values.r#type, Value::Bytes(self.current.find_bytes(2)?))
    }
}
