//! One table whose keys go to two structs. serde's own `flatten` loses the key and the line of a mistake.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{self, MapAccessDeserializer, StrDeserializer};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

/// A struct that takes some of a table's keys.
pub trait SomeKeys: Default {
    const KEYS: &[&str];

    /// Reads the table's next value, which is that of this one of `KEYS`.
    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, table: &mut A) -> Result<(), A::Error>;
}

/// Gives `S` its keys, and `R` the rest.
pub fn split<'de, S: SomeKeys, R: Deserialize<'de>, D: Deserializer<'de>>(
    table: D,
) -> Result<(S, R), D::Error> {
    table.deserialize_map(SplitVisitor(PhantomData))
}

struct SplitVisitor<S, R>(PhantomData<(S, R)>);

impl<'de, S: SomeKeys, R: Deserialize<'de>> Visitor<'de> for SplitVisitor<S, R> {
    type Value = (S, R);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<(S, R), A::Error> {
        let mut some = S::default();
        let rest = R::deserialize(MapAccessDeserializer::new(OtherKeys(table, &mut some)))?;
        Ok((some, rest))
    }
}

/// A table, from which `S` takes its keys as they pass.
struct OtherKeys<'a, A, S>(A, &'a mut S);

impl<'de, A: MapAccess<'de>, S: SomeKeys> MapAccess<'de> for OtherKeys<'_, A, S> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        mut seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        loop {
            match self.0.next_key_seed(KeySorter(S::KEYS, seed))? {
                Some(SortedKey::Taken(key, unused)) => {
                    self.1.read(&key, &mut self.0)?;
                    seed = unused;
                }
                Some(SortedKey::Other(key)) => return Ok(Some(key)),
                None => return Ok(None),
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// Refuses an unknown key while the parser is at it, so that the error has its line.
struct KeySorter<K>(&'static [&'static str], K);

enum SortedKey<K, V> {
    Taken(String, K),
    Other(V),
}

impl<'de, K: DeserializeSeed<'de>> DeserializeSeed<'de> for KeySorter<K> {
    type Value = SortedKey<K, K::Value>;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Self::Value, D::Error> {
        let (Self(taken, seed), key) = (self, String::deserialize(key)?);
        if taken.contains(&&*key) {
            return Ok(SortedKey::Taken(key, seed));
        }
        match seed.deserialize(StrDeserializer::<value::Error>::new(&key)) {
            Ok(key) => Ok(SortedKey::Other(key)),
            Err(unknown) => Err(D::Error::custom(format_args!(
                "{unknown}, `{}`",
                taken.join("`, `")
            ))),
        }
    }
}
