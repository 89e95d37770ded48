//! Reads typed settings from YAML nodes, taking numbers and switches as people write them.

use std::marker::PhantomData;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use super::problem::{Problem, Warnings};
use super::suggestions::Place;
use super::yaml::{Node, Value};

/// `mlagents-learn` ignores unknown keys in the groups of these types, so working files may hold some.
const LENIENT: [&str; 6] = ["Network", "Memory", "SelfPlay", "Cloning", "Criteria", "TorchSettings"];

/// A deserializer for one node.
#[derive(Clone)]
pub struct Reading<'n> {
    /// The key that the node is the value of.
    key: &'n str,
    node: &'n Node,
    /// Where the node's own keys are, if it is a group.
    place: Place<'n>,
    warnings: &'n Warnings,
}

/// Reads the value of `key`, or the groups at the left margin.
pub fn read<T: DeserializeOwned>(key: &str, node: &Node, warnings: &Warnings) -> Result<T, Problem> {
    read_group(key, node, Place::default(), warnings)
}

/// Reads the group of settings at `place`, which messages call `key`.
pub fn read_group<'n, T: DeserializeOwned>(
    key: &'n str,
    node: &'n Node,
    place: Place<'n>,
    warnings: &'n Warnings,
) -> Result<T, Problem> {
    read_seed(PhantomData, key, node, place, warnings)
}

/// As [`read_group`], where `seed` says what to read.
pub fn read_seed<'n, S: DeserializeSeed<'n>>(
    seed: S,
    key: &'n str,
    node: &'n Node,
    place: Place<'n>,
    warnings: &'n Warnings,
) -> Result<S::Value, Problem> {
    let reading = Reading { key, node, place, warnings };
    seed.deserialize(reading.clone()).map_err(|problem| reading.locate(problem))
}

/// As [`read_group`], for a type with a flattened field. Serde does not tell such a type's `keys`.
pub fn read_flattened<'n, T: DeserializeOwned>(
    key: &'n str,
    node: &'n Node,
    keys: &[String],
    place: Place<'n>,
    warnings: &'n Warnings,
) -> Result<T, Problem> {
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    if let Value::Map(entries) = &node.value
        && let Some((unknown, value)) = entries.iter().find(|(given, _)| !keys.contains(&&***given))
    {
        let advice = place.advice(unknown, &keys);
        return Err(Problem::at(value.line, format!("{unknown:?} is not a setting of {key}; {advice}")));
    }
    read_group(key, node, place, warnings)
}

impl serde::de::Error for Problem {
    fn custom<T: std::fmt::Display>(message: T) -> Problem {
        Problem::at(0, message.to_string())
    }

    fn missing_field(field: &'static str) -> Problem {
        Problem::at(0, format!("it needs a `{field}`"))
    }
}

impl<'n> Reading<'n> {
    /// Gives this node's line to a problem that has none.
    fn locate(&self, problem: Problem) -> Problem {
        if problem.line > 0 {
            problem
        } else {
            Problem::at(self.node.line, format!("{}: {}", self.key, problem.message))
        }
    }

    fn expected(&self, what: &str) -> Problem {
        let (found, hint) = match &self.node.value {
            Value::Null => ("empty".to_owned(), ""),
            Value::Text(text) if text.contains(':') => {
                (format!("{text:?}"), "; a key needs a space after its colon")
            }
            Value::Text(text) if text.contains('#') => {
                (format!("{text:?}"), "; a comment needs a space before its #")
            }
            Value::Text(text) if text.contains(',') => {
                (format!("{text:?}"), "; write numbers with a decimal point and without commas")
            }
            Value::Text(text) => (format!("{text:?}"), ""),
            Value::List(_) => ("a list".to_owned(), ""),
            Value::Map(_) => ("a group of settings".to_owned(), "; check the indentation below it"),
        };
        Problem::at(self.node.line, format!("{} is {found}, but must be {what}{hint}", self.key))
    }

    fn digits(&self) -> String {
        self.node.as_text().unwrap_or_default().trim().replace('_', "")
    }

    fn float(&self) -> Result<f64, Problem> {
        let text = self.digits();
        let unsigned = text.trim_start_matches(['+', '-']);
        // Up to 7, octal and decimal agree.
        if unsigned.starts_with('0') && unsigned.parse::<u64>().is_ok_and(|number| number > 7) {
            return Err(self.expected("written without leading zeros, which mlagents-learn reads as octal"));
        }
        let hexadecimal =
            text.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok()).map(f64::from);
        hexadecimal
            .or(text.parse().ok())
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| self.expected("a number"))
    }

    fn integer<T: TryFrom<i128>>(&self) -> Result<T, Problem> {
        let number = self.float()?;
        let text = self.digits();
        if let Some((whole, decimals)) = text.split_once('.')
            && number != 0.0
            && whole.trim_start_matches(['+', '-']).len() <= 3
            && decimals.len() == 3
            && decimals.bytes().all(|digit| digit.is_ascii_digit())
        {
            return Err(self.expected("a whole number, without dots between thousands"));
        }
        if number.fract() != 0.0 {
            let message =
                format!("{} must be a whole number, so {text} counts as {}", self.key, number.trunc());
            self.warnings.add(self.node.line, message);
        }
        // Plain digits are parsed again, since a float holds only 53 bits.
        let whole = text.parse().unwrap_or(number as i128);
        T::try_from(whole).map_err(|_| self.expected(if number < 0.0 { "0 or more" } else { "smaller" }))
    }

    fn entry(&self, key: &'n str, node: &'n Node) -> Reading<'n> {
        Reading { key, node, place: self.place.below(key), warnings: self.warnings }
    }

    /// Shows the visitor those of a group's entries that `keep` accepts.
    fn visit_entries<V: Visitor<'n>>(
        &self,
        keep: impl Fn(&str, &Node) -> Result<bool, Problem>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let mut entries = Vec::new();
        match &self.node.value {
            Value::Null => {}
            Value::Map(map) => {
                for (key, node) in map {
                    if keep(key, node)? {
                        entries.push((&**key, self.entry(key, node)));
                    }
                }
            }
            _ => return Err(self.expected("a group of settings")),
        }
        visitor.visit_map(MapDeserializer::new(entries.into_iter())).map_err(|problem| self.locate(problem))
    }
}

impl<'n> IntoDeserializer<'n, Problem> for Reading<'n> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
            visitor.$visit(self.integer()?)
        }
    )*};
}

impl<'n> Deserializer<'n> for Reading<'n> {
    type Error = Problem;

    integers!(deserialize_i32 => visit_i32, deserialize_i64 => visit_i64, deserialize_u16 => visit_u16, deserialize_u64 => visit_u64);

    serde::forward_to_deserialize_any! {
        <V: Visitor<'n>>
        i8 i16 u8 u32 f32 char str string bytes byte_buf unit unit_struct newtype_struct tuple_struct identifier ignored_any
    }

    /// Whatever is not asked for by type is text.
    fn deserialize_any<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.node.as_text().ok_or_else(|| self.expected("text"))?)
    }

    fn deserialize_f64<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_f64(self.float()?)
    }

    fn deserialize_bool<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.as_text().map(|text| text.trim().to_lowercase()).as_deref() {
            Some("true" | "yes" | "y" | "on" | "1") => visitor.visit_bool(true),
            Some("false" | "no" | "n" | "off" | "0") => visitor.visit_bool(false),
            _ if self.node.is_null() => visitor.visit_bool(false),
            _ => Err(self.expected("true or false")),
        }
    }

    fn deserialize_option<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
        let Value::List(items) = &self.node.value else { return Err(self.expected("a list")) };
        let items = SeqDeserializer::new(items.iter().map(|node| Reading { node, ..self.clone() }));
        items.deserialize_any(visitor).map_err(|problem| self.locate(problem))
    }

    fn deserialize_tuple<V: Visitor<'n>>(self, _: usize, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'n>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.visit_entries(|_, _| Ok(true), visitor)
    }

    fn deserialize_struct<V: Visitor<'n>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let keep = |key: &str, node: &Node| {
            if fields.contains(&key) {
                return Ok(true);
            }
            let unknown = format!("{key:?} is not a setting of {}", self.key);
            let advice = self.place.advice(key, fields);
            if !LENIENT.contains(&name) {
                return Err(Problem::at(node.line, format!("{unknown}; {advice}")));
            }
            self.warnings.add(node.line, format!("{unknown} and is ignored; {advice}"));
            Ok(false)
        };
        self.visit_entries(keep, visitor)
    }

    fn deserialize_enum<V: Visitor<'n>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let given = self.node.as_text().unwrap_or_default().trim();
        let note = if name == "TrainerType" { " (Python plug-ins do not load)" } else { "" };
        let Some(variant) = variants.iter().find(|variant| variant.eq_ignore_ascii_case(given)) else {
            return Err(self.expected(&format!("one of {}{note}", variants.join(", "))));
        };
        visitor.visit_enum(variant.into_deserializer())
    }
}
