//! Reads typed settings from YAML nodes, taking numbers and switches as people write them.

use std::cell::RefCell;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::yaml::{Node, Value};
use super::{Problem, suggestions};

/// `mlagents-learn` ignores unknown keys in these, so working files may hold some.
const LENIENT: [&str; 6] = ["Network", "Memory", "SelfPlay", "Cloning", "Criteria", "TorchSettings"];

#[derive(Clone, Copy)]
pub struct Reading<'n> {
    /// The key that the node is the value of.
    key: &'n str,
    node: &'n Node,
    warnings: &'n RefCell<Vec<Problem>>,
}

pub fn read<T: DeserializeOwned>(
    key: &str,
    node: &Node,
    warnings: &RefCell<Vec<Problem>>,
) -> Result<T, Problem> {
    let reading = Reading { key, node, warnings };
    T::deserialize(reading).map_err(|problem| reading.locate(problem))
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
    /// Gives this node's place to a problem that has none.
    fn locate(self, problem: Problem) -> Problem {
        if problem.line > 0 {
            problem
        } else {
            Problem::at(self.node.line, format!("{}: {}", self.key, problem.message))
        }
    }

    fn expected(self, what: &str) -> Problem {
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

    fn digits(self) -> String {
        self.node.as_text().unwrap_or_default().trim().replace('_', "")
    }

    fn float(self) -> Result<f64, Problem> {
        let text = self.digits();
        let unsigned = text.trim_start_matches(['+', '-']);
        if unsigned.len() > 1
            && unsigned.starts_with('0')
            && unsigned.bytes().all(|digit| digit.is_ascii_digit())
            && unsigned.parse::<u64>().is_ok_and(|n| n > 7)
        {
            return Err(self.expected("written without leading zeros, which mlagents-learn reads as octal"));
        }
        let hexadecimal =
            text.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok()).map(f64::from);
        hexadecimal
            .or(text.parse().ok())
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| self.expected("a number"))
    }

    fn integer<T: TryFrom<i128>>(self) -> Result<T, Problem> {
        let number = self.float()?;
        if number.fract() != 0.0 {
            let (key, text) = (self.key, self.digits());
            if number.abs() < 1000.0 && text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3)
            {
                return Err(self.expected("a whole number, without dots between thousands"));
            }
            self.warnings.borrow_mut().push(Problem::at(
                self.node.line,
                format!("{key} must be a whole number, so {text} counts as {}", number.trunc()),
            ));
        } else if self.digits().strip_suffix(".000").is_some_and(|whole| whole.len() <= 3 && whole != "0") {
            return Err(self.expected("a whole number, without dots between thousands"));
        }
        let out_of_range = || self.expected(if number < 0.0 { "0 or more" } else { "smaller" });
        T::try_from(self.digits().parse().unwrap_or(number as i128)).map_err(|_| out_of_range())
    }

    fn child(self, key: &'n str, node: &'n Node) -> Reading<'n> {
        Reading { key, node, ..self }
    }

    fn visit_entries<V: Visitor<'n>>(
        self,
        keep: impl Fn(&str, &Node) -> Result<bool, Problem>,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let mut entries = Vec::new();
        match &self.node.value {
            Value::Null => {}
            Value::Map(map) => {
                for (key, node) in map {
                    entries.extend(keep(key, node)?.then(|| (&**key, self.child(key, node))));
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
        let items = SeqDeserializer::new(items.iter().map(|item| self.child(self.key, item)));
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
            let unknown = |outcome| {
                Problem::at(
                    node.line,
                    format!(
                        "{key:?} is not a setting of {}{outcome}; {}",
                        self.key,
                        suggestions::for_key(key, fields)
                    ),
                )
            };
            if !LENIENT.contains(&name) {
                return Err(unknown(""));
            }
            self.warnings.borrow_mut().push(unknown(" and is ignored"));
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
        let variant = variants.iter().find(|variant| variant.eq_ignore_ascii_case(given));
        visitor.visit_enum(
            variant
                .ok_or_else(|| self.expected(&format!("one of {}{note}", variants.join(", "))))?
                .into_deserializer(),
        )
    }
}
