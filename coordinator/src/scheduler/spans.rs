//! A total of time in which overlapping spans count once.

use std::collections::BTreeMap;

use super::Millis;

/// The union of some spans of time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Spans {
    /// Each one's end, by its start. They do not touch.
    ends: BTreeMap<Millis, Millis>,
    total: Millis,
}

impl Spans {
    /// Their length together.
    pub fn millis(&self) -> Millis {
        self.total
    }

    pub(super) fn add(&mut self, mut start: Millis, mut end: Millis) {
        while let Some((&from, &to)) = self.ends.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.ends.remove(&from);
            self.total -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.ends.insert(start, end);
        self.total += end - start;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_total_is_that_of_counting(added in prop::collection::vec((0..99u64, 0..20u64), 0..20)) {
            let mut spans = Spans::default();
            added.iter().for_each(|(start, length)| spans.add(*start, start + length));
            let covered = (0..120).filter(|at| added.iter().any(|(start, length)| (*start..start + length).contains(at)));
            prop_assert_eq!(spans.millis(), covered.count() as u64);
        }
    }
}
