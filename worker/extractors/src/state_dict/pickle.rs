//! Parses a Python pickle into a graph of inert values. A call is recorded as a value and never made.
//!
//! The published crates for this copy a value each time that the pickle's memo mentions it, and accept only some
//! types as dictionary keys. Real checkpoints break both rules. Here values refer to each other by index, so time and
//! memory are linear in the size of the pickle.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

/// A state dict needs about 25 opcodes for each tensor, and a list needs one for each number in it.
pub const MAX_OPCODES: usize = 10_000_000;
/// Longer strings are skipped. They hold the bytes of NumPy arrays, and never a name or a setting.
const MAX_STRING_BYTES: u64 = 4096;

/// The index of a value in its [`Pickle`].
pub type Id = usize;

pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(String),
    /// A list, a tuple or a set.
    Sequence(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// A class or a function, as `module.name`.
    Global(String),
    /// A reference to data outside the pickle, which is how PyTorch refers to a tensor's storage.
    PersistentId(Id),
    Object(Box<Object>),
    /// Bytes, a very long string, or an integer too large for 64 bits.
    Skipped,
}

/// What a call would have returned.
pub struct Object {
    pub callable: Id,
    pub arguments: Id,
    /// The object's attributes, if the pickle sets them.
    pub state: Option<Id>,
    /// The entries of a subclass of `dict`.
    pub entries: Vec<(Id, Id)>,
}

pub struct Pickle {
    pub values: Vec<Value>,
    pub root: Id,
}

impl Pickle {
    /// Reads one pickle of a binary protocol (1 to 5), and leaves `reader` just after it.
    pub fn read(reader: &mut impl BufRead) -> io::Result<Pickle> {
        let mut machine = Machine::default();
        for _ in 0..MAX_OPCODES {
            match read_array(reader)? {
                [b'.'] => return Ok(Pickle { root: machine.pop()?, values: machine.values }),
                [opcode] => machine.step(opcode, reader)?,
            }
        }
        Err(io::Error::other(format!("its pickle has over {MAX_OPCODES} opcodes")))
    }

    pub fn string(&self, id: Id) -> Option<&str> {
        if let Value::String(text) = &self.values[id] { Some(text) } else { None }
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Value::Global(name) = &self.values[id] { Some(name) } else { None }
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Value::Sequence(items) = &self.values[id] { Some(items) } else { None }
    }

    /// An integer that is not negative.
    pub fn count(&self, id: Id) -> Option<u64> {
        if let Value::Int(value) = self.values[id] { value.try_into().ok() } else { None }
    }

    /// The entries of a dictionary, or of an object whose class derives from `dict`.
    pub fn entries(&self, id: Id) -> &[(Id, Id)] {
        match &self.values[id] {
            Value::Dict(entries) => entries,
            Value::Object(object) => &object.entries,
            _ => &[],
        }
    }

    /// The value under a string key of a dictionary.
    pub fn get(&self, dict: Id, key: &str) -> Option<Id> {
        self.entries(dict).iter().rfind(|(other, _)| self.string(*other) == Some(key)).map(|entry| entry.1)
    }
}

/// The stack machine that a pickle is a program for. The comments give the opcodes' names in `pickletools`.
#[derive(Default)]
struct Machine {
    values: Vec<Value>,
    stack: Vec<Id>,
    /// The height of the stack at each open MARK.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Machine {
    fn step(&mut self, opcode: u8, reader: &mut impl BufRead) -> io::Result<()> {
        match opcode {
            // PROTO and FRAME
            0x80 => drop(read_unsigned(reader, 1)?),
            0x95 => drop(read_unsigned(reader, 8)?),
            // MARK, POP, POP_MARK and DUP
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_to_mark()?),
            b'2' => self.stack.push(self.top()?),
            // BINPUT, LONG_BINPUT and MEMOIZE
            b'q' => self.memoize(read_unsigned(reader, 1)?)?,
            b'r' => self.memoize(read_unsigned(reader, 4)?)?,
            0x94 => self.memoize(self.memo.len() as u64)?,
            // BINGET and LONG_BINGET
            b'h' | b'j' => {
                let key = read_unsigned(reader, if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or_else(malformed)?);
            }
            // APPEND, APPENDS and ADDITEMS. An object that derives from `list` keeps none of its items.
            b'a' | b'e' | 0x90 => {
                let new = if opcode == b'a' { self.pop_last(1)? } else { self.pop_to_mark()? };
                if let Value::Sequence(items) = self.top_value()? {
                    items.extend(new);
                }
            }
            // SETITEM and SETITEMS
            b's' | b'u' => {
                let new = pairs(&if opcode == b's' { self.pop_last(2)? } else { self.pop_to_mark()? })?;
                match self.top_value()? {
                    Value::Dict(entries) => entries.extend(new),
                    Value::Object(object) => object.entries.extend(new),
                    _ => return Err(malformed()),
                }
            }
            // BUILD
            b'b' => {
                let state = self.pop()?;
                if let Value::Object(object) = self.top_value()? {
                    object.state = Some(state);
                }
            }
            _ => {
                let value = self.new_value(opcode, reader)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Ok(())
    }

    fn new_value(&mut self, opcode: u8, reader: &mut impl BufRead) -> io::Result<Value> {
        Ok(match opcode {
            // NONE, NEWTRUE and NEWFALSE
            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(opcode == 0x88),
            // BININT1, BININT2, BININT, LONG1, LONG4 and BINFLOAT
            b'K' => Value::Int(read_unsigned(reader, 1)? as i64),
            b'M' => Value::Int(read_unsigned(reader, 2)? as i64),
            b'J' => Value::Int(i32::from_le_bytes(read_array(reader)?).into()),
            0x8a => read_counted(reader, 1)?.map_or(Value::Skipped, integer),
            0x8b => read_counted(reader, 4)?.map_or(Value::Skipped, integer),
            b'G' => Value::Float(f64::from_be_bytes(read_array(reader)?)),
            // INT and LONG, which protocol 1 uses for booleans and large integers.
            b'I' | b'L' => match read_line(reader)?.as_str() {
                flag @ ("00" | "01") => Value::Bool(flag == "01"),
                digits => digits.trim_end_matches('L').parse().map_or(Value::Skipped, Value::Int),
            },
            // SHORT_BINUNICODE, BINUNICODE and BINUNICODE8, with Python 2's SHORT_BINSTRING and BINSTRING
            0x8c | b'U' => string(read_counted(reader, 1)?),
            b'X' | b'T' => string(read_counted(reader, 4)?),
            0x8d => string(read_counted(reader, 8)?),
            // SHORT_BINBYTES, BINBYTES, BINBYTES8 and BYTEARRAY8
            b'C' => read_counted(reader, 1).map(|_| Value::Skipped)?,
            b'B' => read_counted(reader, 4).map(|_| Value::Skipped)?,
            0x8e | 0x96 => read_counted(reader, 8).map(|_| Value::Skipped)?,
            // EMPTY_TUPLE, EMPTY_LIST and EMPTY_SET; TUPLE1 to TUPLE3; TUPLE, LIST and FROZENSET
            b')' | b']' | 0x8f => Value::Sequence(Vec::new()),
            0x85..=0x87 => Value::Sequence(self.pop_last(usize::from(opcode - 0x84))?),
            b't' | b'l' | 0x91 => Value::Sequence(self.pop_to_mark()?),
            // EMPTY_DICT and DICT
            b'}' => Value::Dict(Vec::new()),
            b'd' => Value::Dict(pairs(&self.pop_to_mark()?)?),
            // GLOBAL and STACK_GLOBAL
            b'c' => Value::Global(format!("{}.{}", read_line(reader)?, read_line(reader)?)),
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                match (&self.values[module], &self.values[name]) {
                    // A memoized string costs two bytes to repeat, so a long one must not be copied.
                    (Value::String(module), Value::String(name)) if module.len() + name.len() < 128 => {
                        Value::Global(format!("{module}.{name}"))
                    }
                    _ => Value::Skipped,
                }
            }
            // BINPERSID
            b'Q' => Value::PersistentId(self.pop()?),
            // REDUCE, NEWOBJ and NEWOBJ_EX, which also has keyword arguments.
            b'R' | 0x81 | 0x92 => {
                let call = self.pop_last(if opcode == 0x92 { 3 } else { 2 })?;
                self.object(call[0], call[1])
            }
            _ => return Err(io::Error::other(format!("its pickle has the unknown opcode {opcode:#04x}"))),
        })
    }

    fn object(&mut self, callable: Id, arguments: Id) -> Value {
        let mut entries = Vec::new();
        // Python 2 gave an `OrderedDict` its entries as an argument. Nothing else refers to that list, so it is moved.
        if matches!(&self.values[callable], Value::Global(name) if name == "collections.OrderedDict")
            && let Value::Sequence(arguments) = &self.values[arguments]
            && let [list] = arguments[..]
            && let Value::Sequence(items) = std::mem::replace(&mut self.values[list], Value::Skipped)
        {
            entries.extend(items.into_iter().filter_map(|item| match &self.values[item] {
                Value::Sequence(pair) if pair.len() == 2 => Some((pair[0], pair[1])),
                _ => None,
            }));
        }
        Value::Object(Box::new(Object { callable, arguments, state: None, entries }))
    }

    fn memoize(&mut self, key: u64) -> io::Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn top(&self) -> io::Result<Id> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn top_value(&mut self) -> io::Result<&mut Value> {
        let top = self.top()?;
        Ok(&mut self.values[top])
    }

    fn pop(&mut self) -> io::Result<Id> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_last(&mut self, count: usize) -> io::Result<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or_else(malformed)?))
    }

    fn pop_to_mark(&mut self) -> io::Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|height| self.stack.len().checked_sub(height));
        self.pop_last(count.ok_or_else(malformed)?)
    }
}

fn malformed() -> io::Error {
    io::Error::other("its pickle is malformed")
}

fn pairs(flat: &[Id]) -> io::Result<Vec<(Id, Id)>> {
    let (pairs, []) = flat.as_chunks() else { return Err(malformed()) };
    Ok(pairs.iter().map(|&[key, value]| (key, value)).collect())
}

fn string(bytes: Option<Vec<u8>>) -> Value {
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map_or(Value::Skipped, Value::String)
}

/// The bytes are little-endian two's complement, of any length.
fn integer(mut bytes: Vec<u8>) -> Value {
    let sign = if bytes.last().is_some_and(|last| *last >= 0x80) { 0xff } else { 0 };
    bytes.resize(bytes.len().max(8), sign);
    bytes.try_into().map_or(Value::Skipped, |bytes| Value::Int(i64::from_le_bytes(bytes)))
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads a little-endian number of `width` bytes.
pub fn read_unsigned(reader: &mut impl Read, width: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes[..width]).map(|()| u64::from_le_bytes(bytes))
}

/// Reads a length of `width` bytes and then that many bytes, which are returned unless they are too many to keep.
fn read_counted(reader: &mut impl Read, width: usize) -> io::Result<Option<Vec<u8>>> {
    let len = read_unsigned(reader, width)?;
    if len > MAX_STRING_BYTES {
        // If the file ends here, reading the next opcode fails.
        return io::copy(&mut reader.take(len), &mut io::sink()).map(|_| None);
    }
    let mut bytes = vec![0; len as usize];
    reader.read_exact(&mut bytes).map(|()| Some(bytes))
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    reader.take(MAX_STRING_BYTES).read_line(&mut line)?;
    line.strip_suffix('\n').map(String::from).ok_or_else(malformed)
}
