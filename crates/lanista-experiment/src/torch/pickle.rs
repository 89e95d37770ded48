//! Reads a pickle as data. Nothing that it names is ever looked up or called.

use std::collections::HashMap;

use super::error::{Error, Result};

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

/// The operations of the pickle format, by the names that Python's `pickletools` gives them.
mod opcode {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINPERSID: u8 = b'Q';
    pub const REDUCE: u8 = b'R';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const BUILD: u8 = b'b';
    pub const GLOBAL: u8 = b'c';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
}

const BROKEN: Error = Error::Damaged("its pickle is cut short or damaged");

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
                [opcode::STOP] => return Ok(Pickle { root: machine.pop()?, objects: machine.objects }),
                [operation] => machine.run(operation)?,
            }
            if machine.objects.len().max(machine.stack.len()).max(machine.marks.len()) > MAX_OBJECTS {
                return Err(Error::TooLarge { limit: MAX_OBJECTS, things: "objects in its pickle" });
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
            opcode::PROTO => return self.take::<1>().map(drop),
            opcode::MARK => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            opcode::BINPUT | opcode::LONG_BINPUT => {
                let key = self.number(operation == opcode::LONG_BINPUT)?;
                self.memo.insert(key, *self.stack.last().ok_or(BROKEN)?);
                return Ok(());
            }
            opcode::BINGET | opcode::LONG_BINGET => {
                let key = self.number(operation == opcode::LONG_BINGET)?;
                self.stack.push(*self.memo.get(&key).ok_or(BROKEN)?);
                return Ok(());
            }
            opcode::APPEND => return self.last(1).and_then(|items| self.extend(items)),
            opcode::SETITEM => return self.last(2).and_then(|items| self.extend(items)),
            opcode::APPENDS | opcode::SETITEMS => return self.marked().and_then(|items| self.extend(items)),
            // An object's attributes, which no tensor is among.
            opcode::BUILD => return self.pop().map(drop),
            opcode::NONE => Object::None,
            opcode::NEWTRUE => Object::Int(1),
            opcode::NEWFALSE => Object::Int(0),
            opcode::BININT1 => Object::Int(u8::from_le_bytes(self.take()?).into()),
            opcode::BININT2 => Object::Int(u16::from_le_bytes(self.take()?).into()),
            opcode::BININT => Object::Int(i32::from_le_bytes(self.take()?).into()),
            opcode::LONG1 => {
                let len = self.number(false)?;
                let highest_first = self.slice(len)?.iter().rev();
                Object::Int(
                    highest_first.fold(0, |value: i64, &byte| value.wrapping_shl(8) | i64::from(byte)),
                )
            }
            opcode::BINFLOAT => Object::Float(f64::from_be_bytes(self.take()?)),
            opcode::BINUNICODE => {
                let len = self.number(true)?;
                Object::Text(self.text(len)?)
            }
            opcode::GLOBAL => {
                let _module = self.line()?;
                Object::Global(self.line()?)
            }
            opcode::EMPTY_DICT => Object::Dict(Vec::new()),
            opcode::EMPTY_LIST | opcode::EMPTY_TUPLE => Object::List(Vec::new()),
            opcode::TUPLE => Object::List(self.marked()?),
            opcode::TUPLE1 => Object::List(self.last(1)?),
            opcode::TUPLE2 => Object::List(self.last(2)?),
            opcode::TUPLE3 => Object::List(self.last(3)?),
            opcode::BINPERSID => Object::Persistent(self.pop()?),
            opcode::REDUCE => {
                let arguments = self.pop()?;
                let callee = self.pop()?;
                match self.objects[callee] {
                    Object::Global("OrderedDict" | "defaultdict") => Object::Dict(Vec::new()),
                    Object::Global(name) => Object::Call(name, arguments),
                    _ => return Err(BROKEN),
                }
            }
            other => return Err(Error::UnknownOperation(other)),
        };
        self.stack.push(self.objects.len());
        self.objects.push(made);
        Ok(())
    }

    fn slice(&mut self, len: usize) -> Result<&'p [u8]> {
        self.bytes.split_off(..len).ok_or(BROKEN)
    }

    fn text(&mut self, len: usize) -> Result<&'p str> {
        str::from_utf8(self.slice(len)?).map_err(|_| BROKEN)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.slice(N)?.try_into().map_err(|_| BROKEN)
    }

    /// An unsigned number of one byte or, if `long`, of four.
    fn number(&mut self, long: bool) -> Result<usize> {
        Ok(if long { u32::from_le_bytes(self.take()?) as usize } else { self.take::<1>()?[0].into() })
    }

    fn line(&mut self) -> Result<&'p str> {
        let len = self.bytes.iter().position(|&byte| byte == b'\n').ok_or(BROKEN)?;
        Ok(&self.text(len + 1)?[..len])
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or(BROKEN)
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
            _ => return Err(BROKEN),
        }
        Ok(())
    }
}
