//! Reads a pickle as data. Nothing that it names is ever looked up or called.

use std::collections::HashMap;

use crate::{Result, bail};

const MAX_OBJECTS: usize = 2_000_000;

/// A position among a [`Pickle`]'s objects.
pub type Id = usize;

#[derive(Debug)]
pub enum Object<'p> {
    None,
    Int(i64),
    Float(f64),
    Text(&'p str),
    /// A class or function, by its name within its module.
    Global(&'p str),
    /// A list or a tuple.
    List(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// What calling a global with a tuple would have made.
    Call(&'p str, Id),
    /// A reference to data outside the pickle.
    Persistent(Id),
}

pub struct Pickle<'p> {
    pub objects: Vec<Object<'p>>,
    pub root: Id,
}

struct Machine<'p> {
    bytes: &'p [u8],
    objects: Vec<Object<'p>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

const BROKEN: &str = "its pickle is cut short or damaged";

impl<'p> Pickle<'p> {
    /// Reads the operations of protocol 2 that `torch.save` writes.
    pub fn parse(bytes: &'p [u8]) -> Result<Pickle<'p>> {
        let mut machine = Machine {
            bytes,
            objects: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        };
        loop {
            match machine.take::<1>()? {
                [b'.'] => return Ok(Pickle { root: machine.pop()?, objects: machine.objects }),
                [operation] => machine.run(operation)?,
            }
            if machine.objects.len().max(machine.stack.len()).max(machine.marks.len()) > MAX_OBJECTS {
                bail!("its pickle has more than {MAX_OBJECTS} objects");
            }
        }
    }

    pub fn entries(&self, id: Id) -> &[(Id, Id)] {
        if let Object::Dict(entries) = &self.objects[id] { entries } else { &[] }
    }

    pub fn items(&self, id: Id) -> &[Id] {
        if let Object::List(items) = &self.objects[id] { items } else { &[] }
    }

    pub fn text(&self, id: Id) -> Option<&'p str> {
        if let Object::Text(text) = self.objects[id] { Some(text) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Object::Int(value) = self.objects[id] { value.try_into().ok() } else { None }
    }

    pub fn get(&self, dict: Id, key: &str) -> Option<Id> {
        self.entries(dict).iter().find(|&&(own, _)| self.text(own) == Some(key)).map(|&(_, value)| value)
    }
}

impl<'p> Machine<'p> {
    fn run(&mut self, operation: u8) -> Result<()> {
        let made = match operation {
            0x80 => return self.take::<1>().map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'q' | b'r' => {
                let (key, top) = (self.number(operation == b'r')?, *self.stack.last().ok_or(BROKEN)?);
                self.memo.insert(key, top);
                return Ok(());
            }
            b'h' | b'j' => {
                let key = self.number(operation == b'j')?;
                self.stack.push(*self.memo.get(&key).ok_or(BROKEN)?);
                return Ok(());
            }
            b'a' => return self.last(1).and_then(|items| self.extend(items)),
            b's' => return self.last(2).and_then(|items| self.extend(items)),
            b'e' | b'u' => return self.marked().and_then(|items| self.extend(items)),
            // An object's attributes, which no tensor is among.
            b'b' => return self.pop().map(drop),
            b'N' => Object::None,
            0x88 | 0x89 => Object::Int((operation == 0x88).into()),
            b'K' => Object::Int(u8::from_le_bytes(self.take()?).into()),
            b'M' => Object::Int(u16::from_le_bytes(self.take()?).into()),
            b'J' => Object::Int(i32::from_le_bytes(self.take()?).into()),
            0x8a => {
                let len = self.number(false)?;
                Object::Int(
                    self.slice(len)?
                        .iter()
                        .rev()
                        .fold(0, |value: i64, &byte| value.wrapping_shl(8) | i64::from(byte)),
                )
            }
            b'G' => Object::Float(f64::from_be_bytes(self.take()?)),
            b'X' => Object::Text(str::from_utf8(self.number(true).and_then(|len| self.slice(len))?)?),
            b'c' => Object::Global(self.line().and_then(|_module| self.line())?),
            b'}' => Object::Dict(Vec::new()),
            b']' | b')' => Object::List(Vec::new()),
            b't' => Object::List(self.marked()?),
            0x85..=0x87 => Object::List(self.last(usize::from(operation - 0x84))?),
            b'Q' => Object::Persistent(self.pop()?),
            b'R' => match (self.pop()?, self.pop().map(|callee| &self.objects[callee])?) {
                (_, Object::Global("OrderedDict" | "defaultdict")) => Object::Dict(Vec::new()),
                (arguments, &Object::Global(name)) => Object::Call(name, arguments),
                _ => bail!("{BROKEN}"),
            },
            other => bail!("its pickle has the operation {other:#04x}, which no checkpoint needs"),
        };
        self.stack.push(self.objects.len());
        self.objects.push(made);
        Ok(())
    }

    fn slice(&mut self, len: usize) -> Result<&'p [u8]> {
        Ok(self.bytes.split_off(..len).ok_or(BROKEN)?)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.slice(N)?.try_into()?)
    }

    fn number(&mut self, long: bool) -> Result<usize> {
        Ok(if long { u32::from_le_bytes(self.take()?) as usize } else { self.take::<1>()?[0].into() })
    }

    fn line(&mut self) -> Result<&'p str> {
        let len = self.bytes.iter().position(|&byte| byte == b'\n').ok_or(BROKEN)?;
        Ok(str::from_utf8(&self.slice(len + 1)?[..len])?)
    }

    fn pop(&mut self) -> Result<Id> {
        Ok(self.stack.pop().ok_or(BROKEN)?)
    }

    fn last(&mut self, count: usize) -> Result<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(BROKEN)?))
    }

    fn marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().ok_or(BROKEN)?;
        self.last(self.stack.len().checked_sub(mark).ok_or(BROKEN)?)
    }

    /// Adds items, or keys and values in turn, to the object on top of the stack.
    fn extend(&mut self, items: Vec<Id>) -> Result<()> {
        match &mut self.objects[*self.stack.last().ok_or(BROKEN)?] {
            Object::List(list) => list.extend(items),
            Object::Dict(entries) => {
                entries.extend(items.as_chunks().0.iter().map(|&[key, value]| (key, value)))
            }
            _ => bail!("{BROKEN}"),
        }
        Ok(())
    }
}
