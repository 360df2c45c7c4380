//! Settings that are lists of a particular shape.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::Source;

pub(crate) fn shares<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[usize; 3], D::Error> {
    exactly(Vec::deserialize(deserializer)?, "three shares: [strong, weak, unlabeled]")
}

pub(crate) fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<[usize; 2]>>, D::Error> {
    let pairs = Option::<Vec<Vec<usize>>>::deserialize(deserializer)?;
    pairs.map(|pairs| pairs.into_iter().map(|pair| exactly(pair, "a [time, mel] pair")).collect()).transpose()
}

/// Read straight into an array, a TOML list would lose its extra items without a word.
fn exactly<const N: usize, E: Error>(list: Vec<usize>, expected: &str) -> Result<[usize; N], E> {
    list.try_into().map_err(|list: Vec<usize>| E::invalid_length(list.len(), &expected))
}

pub(crate) fn one_or_more_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [generator.subschema_for::<Source>(), generator.subschema_for::<Vec<Source>>()]})
}

/// Reads one table or a list of them. An untagged enum would lose the cause and the place of an error.
pub(crate) fn one_or_more<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<Source>>, D::Error> {
    struct Sources;

    impl<'de> Visitor<'de> for Sources {
        type Value = Option<Vec<Source>>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a table with `audio` and `labels`, or a list of them")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            Source::deserialize(MapAccessDeserializer::new(map)).map(|source| Some(vec![source]))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list)).map(Some)
        }
    }

    deserializer.deserialize_any(Sources)
}
