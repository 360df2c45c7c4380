//! Finds the tensors and the plain data in a pickle that `torch.save` wrote.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::io;

use serde_json::Value as Json;
use tch::Kind;

use super::pickle::{Id, MAX_OPCODES, Pickle, Value};

/// Containers that are nested more deeply than this are not searched.
const MAX_DEPTH: usize = 64;
/// A pickle can mention one value under any number of names, so their total length needs a limit of its own.
const MAX_TOTAL_NAME_BYTES: usize = 32 << 20;
const MAX_DIMENSIONS: usize = 16;
/// A recipe's whole configuration has a few hundred values.
const MAX_PLAIN_VALUES: usize = 100_000;

/// A run of elements that is stored outside the pickle. Several tensors may view one storage.
#[derive(Clone, PartialEq)]
pub struct Storage {
    pub key: String,
    /// This is `None` unless the elements are floating-point.
    pub kind: Option<Kind>,
    pub element_bytes: u64,
    pub elements: u64,
}

/// A tensor, as a strided view of its storage. The offset and the strides count elements.
#[derive(Clone, PartialEq)]
pub struct View {
    pub storage: Storage,
    pub offset: u64,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
}

impl View {
    /// How many elements lie between its first and its last, or `None` if that overflows.
    pub fn extent(&self) -> Option<u64> {
        if self.shape.contains(&0) {
            return Some(0);
        }
        self.shape.iter().zip(&self.strides).try_fold(1u64, |extent, (&size, &stride)| {
            extent.checked_add((size as u64 - 1).checked_mul(stride as u64)?)
        })
    }
}

/// Every storage that the pickle mentions, whether or not a named tensor views it.
pub fn storages(pickle: &Pickle) -> impl Iterator<Item = Storage> {
    (0..pickle.values.len()).filter_map(|id| storage(pickle, id))
}

/// A storage's persistent id is `("storage", class, key, device, elements)`. The older format adds a field that has
/// been `None` since PyTorch 0.4.
fn storage(pickle: &Pickle, id: Id) -> Option<Storage> {
    let Value::PersistentId(fields) = pickle.values[id] else { return None };
    let [_, class, key, _, elements, ref rest @ ..] = *pickle.sequence(fields)? else { return None };
    let (kind, element_bytes) = match pickle.global(class)?.rsplit('.').next()?.strip_suffix("Storage")? {
        "Double" => (Some(Kind::Double), 8),
        "Float" => (Some(Kind::Float), 4),
        "Half" => (Some(Kind::Half), 2),
        "BFloat16" => (Some(Kind::BFloat16), 2),
        "ComplexDouble" => (None, 16),
        "Long" | "ComplexFloat" => (None, 8),
        "Int" | "QInt32" => (None, 4),
        "Short" => (None, 2),
        _ => (None, 1),
    };
    let is_whole = rest.first().is_none_or(|view| matches!(pickle.values[*view], Value::None));
    Some(Storage {
        key: pickle.string(key).filter(|key| key.len() <= 64)?.into(),
        kind: kind.filter(|_| is_whole),
        element_bytes,
        elements: pickle.count(elements)?,
    })
}

/// The tensor that the value stands for. Sparse and quantised tensors give `None`, as other values do.
fn view(pickle: &Pickle, id: Id) -> Option<View> {
    let call = |id: Id| match &pickle.values[id] {
        Value::Object(object) => Some((pickle.global(object.callable)?, pickle.sequence(object.arguments)?)),
        _ => None,
    };
    let (mut function, mut arguments) = call(id)?;
    if function.starts_with("torch._utils._rebuild_parameter") {
        (function, arguments) = call(*arguments.first()?)?;
    }
    // A subclass of `Tensor`, or a tensor that has attributes, wraps the usual call.
    if function.starts_with("torch._tensor._rebuild_from_type") {
        (function, arguments) = (pickle.global(*arguments.first()?)?, pickle.sequence(*arguments.get(2)?)?);
    }
    let [data, offset, shape, strides, ..] = *arguments else { return None };
    let sizes = |id| -> Option<Vec<i64>> {
        let sizes = pickle.sequence(id).filter(|sizes| sizes.len() <= MAX_DIMENSIONS)?;
        sizes.iter().map(|size| Some(pickle.count(*size)? as i64)).collect()
    };
    if !matches!(function.strip_prefix("torch._utils._rebuild_tensor")?, "" | "_v2" | "_v3") {
        return None;
    }
    let view = View {
        storage: storage(pickle, data)?,
        offset: pickle.count(offset)?,
        shape: sizes(shape)?,
        strides: sizes(strides)?,
    };
    (view.shape.len() == view.strides.len()).then_some(view)
}

/// Every tensor, named by the keys and list indexes that lead to it, joined with dots.
pub fn tensors(pickle: &Pickle) -> io::Result<BTreeMap<String, View>> {
    let mut search = Search {
        pickle,
        found: BTreeMap::new(),
        name: String::new(),
        ancestors: Vec::new(),
        steps: 0,
        name_bytes: 0,
    };
    search.visit(pickle.root)?;
    Ok(search.found)
}

struct Search<'a> {
    pickle: &'a Pickle,
    found: BTreeMap<String, View>,
    /// The path to the current value, with a dot before each key.
    name: String,
    ancestors: Vec<Id>,
    steps: usize,
    name_bytes: usize,
}

impl Search<'_> {
    fn visit(&mut self, id: Id) -> io::Result<()> {
        if let Some(view) = view(self.pickle, id) {
            let name = self.name.strip_prefix('.').unwrap_or_default();
            self.name_bytes += name.len() + size_of::<View>();
            return match self.found.insert(name.into(), view.clone()) {
                Some(other) if other != view => {
                    Err(io::Error::other(format!("two of its tensors are called {name}")))
                }
                _ => Ok(()),
            };
        }
        if self.ancestors.len() == MAX_DEPTH || self.ancestors.contains(&id) {
            return Ok(());
        }
        self.ancestors.push(id);
        let pickle = self.pickle;
        let items = pickle.sequence(id).unwrap_or_default();
        self.spend(items.len())?;
        for (index, &item) in items.iter().enumerate().filter(|(_, item)| is_container(pickle, **item)) {
            self.descend(&index.to_string(), item)?;
        }
        self.visit_entries(id, &HashSet::new())?;
        if let Value::Object(object) = &pickle.values[id]
            && let Some(attributes) = object.state
        {
            self.visit_module(attributes)?;
        }
        self.ancestors.pop();
        Ok(())
    }

    /// An entry whose key is neither a string nor an integer has no name, and is left out. Lightning before 1.5, for
    /// one, keys the states of its callbacks by their classes.
    fn visit_entries(&mut self, dict: Id, except: &HashSet<&str>) -> io::Result<()> {
        let pickle = self.pickle;
        self.spend(pickle.entries(dict).len())?;
        for &(key, value) in pickle.entries(dict).iter().filter(|entry| is_container(pickle, entry.1)) {
            if let Some(key) = key_name(pickle, key).filter(|key| !except.contains(key.as_str())) {
                self.descend(&key, value)?;
            }
        }
        Ok(())
    }

    /// A whole `torch.nn.Module` gives the tensors of its `state_dict()`. Other objects lack these attributes.
    fn visit_module(&mut self, attributes: Id) -> io::Result<()> {
        let pickle = self.pickle;
        // Protocols before 4 write a set as the call `set([…])`.
        let members = |set: Id| match &pickle.values[set] {
            Value::Object(call) => pickle.sequence(*pickle.sequence(call.arguments)?.first()?),
            _ => pickle.sequence(set),
        };
        let unsaved = pickle.get(attributes, "_non_persistent_buffers_set").and_then(members);
        let unsaved = unsaved.unwrap_or_default();
        self.spend(pickle.entries(attributes).len() + unsaved.len())?;
        let unsaved = unsaved.iter().filter_map(|name| pickle.string(*name)).collect();
        let tables = ["_parameters", "_buffers", "_modules"].map(|table| pickle.get(attributes, table));
        tables.into_iter().flatten().try_for_each(|table| self.visit_entries(table, &unsaved))
    }

    fn descend(&mut self, key: &str, value: Id) -> io::Result<()> {
        self.name_bytes += key.len();
        self.spend(0)?;
        let len = self.name.len();
        self.name.extend([".", key]);
        self.visit(value)?;
        self.name.truncate(len);
        Ok(())
    }

    /// Lists that each hold the previous one twice make a small pickle take for ever to search.
    fn spend(&mut self, steps: usize) -> io::Result<()> {
        self.steps += steps;
        if self.steps > MAX_OPCODES || self.name_bytes > MAX_TOTAL_NAME_BYTES {
            return Err(io::Error::other("it holds too many values, or repeats them too often"));
        }
        Ok(())
    }
}

fn is_container(pickle: &Pickle, id: Id) -> bool {
    matches!(pickle.values[id], Value::Sequence(_) | Value::Dict(_) | Value::Object(_))
}

fn key_name(pickle: &Pickle, key: Id) -> Option<String> {
    match &pickle.values[key] {
        Value::String(name) => Some(name.clone()),
        Value::Int(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The value as JSON, in which anything but numbers, strings, lists and dictionaries is `null`.
pub fn plain_data(pickle: &Pickle, id: Id) -> io::Result<Json> {
    to_json(pickle, id, &mut Vec::new(), &Cell::new(MAX_PLAIN_VALUES))
}

fn to_json(pickle: &Pickle, id: Id, ancestors: &mut Vec<Id>, budget: &Cell<usize>) -> io::Result<Json> {
    let too_many = || io::Error::other(format!("it has over {MAX_PLAIN_VALUES} values"));
    budget.set(budget.get().checked_sub(1).ok_or_else(too_many)?);
    if ancestors.len() == MAX_DEPTH || ancestors.contains(&id) {
        return Ok(Json::Null);
    }
    ancestors.push(id);
    let mut convert = |id| to_json(pickle, id, ancestors, budget);
    let json = match &pickle.values[id] {
        Value::Bool(value) => (*value).into(),
        Value::Int(value) => (*value).into(),
        Value::Float(value) => (*value).into(),
        Value::String(value) => value.as_str().into(),
        Value::Sequence(items) => items.iter().map(|item| convert(*item)).collect::<io::Result<_>>()?,
        Value::Object(object) if object.entries.is_empty() => Json::Null,
        Value::Dict(_) | Value::Object(_) => {
            let mut map = serde_json::Map::new();
            for &(key, value) in pickle.entries(id) {
                let value = convert(value)?;
                map.extend(key_name(pickle, key).map(|key| (key, value)));
            }
            map.into()
        }
        Value::None | Value::Global(_) | Value::PersistentId(_) | Value::Skipped => Json::Null,
    };
    ancestors.pop();
    Ok(json)
}
