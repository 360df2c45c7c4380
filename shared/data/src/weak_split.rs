//! The recipe's split of the weak clips, which pandas makes with NumPy's `RandomState(42)`.

use std::collections::HashMap;

use rand_mt::Mt;

use crate::findings::Findings;
use crate::source::{Clip, Clips, Part};

const SEED: u32 = 42;

/// Gives the clips their parts, and the recipe's order. A table is split before its missing clips are left out, so
/// that every copy of it splits alike. A group counts as one row.
pub(crate) fn split_weak(source: &mut Clips, validation_share: f64, findings: &mut Findings) {
    findings.errors.extend(source.faults.split_clip.take().filter(|_| validation_share > 0.0));
    let (mut units, mut groups) = (Vec::<Vec<Clip>>::new(), HashMap::new());
    for clip in source.clips.drain(..) {
        let unit =
            clip.group.clone().map_or(units.len(), |group| *groups.entry(group).or_insert(units.len()));
        units.resize_with(units.len().max(unit + 1), Vec::new);
        units[unit].push(clip);
    }
    let (trained, held_out) = weak_split(units.len(), validation_share);
    for (chosen, part) in [(trained, Part::Training), (held_out, Part::WeakValidation)] {
        for unit in chosen {
            units[unit].iter_mut().for_each(|clip| clip.part = part);
            source.clips.append(&mut units[unit]);
        }
    }
}

/// The rows that train, in the order drawn, and the rows that validate, in table order.
fn weak_split(rows: usize, validation_share: f64) -> (Vec<usize>, Vec<usize>) {
    let mut training = permutation(rows);
    let mut validation =
        training.split_off(((1.0 - validation_share) * rows as f64).round_ties_even() as usize);
    validation.sort_unstable();
    (training, validation)
}

/// A Fisher-Yates shuffle from the back, each draw masked to the fewest bits and repeated until it fits.
fn permutation(rows: usize) -> Vec<usize> {
    let mut generator = Mt::new(SEED);
    let mut order: Vec<usize> = (0..rows).collect();
    for last in (1..rows).rev() {
        let mask = usize::MAX >> last.leading_zeros();
        let other = loop {
            let draw = generator.next_u32() as usize & mask;
            if draw <= last {
                break draw;
            }
        };
        order.swap(last, other);
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn desed_is_split_as_the_recipe_splits_it() {
        let (training, validation) = weak_split(1578, 0.1);
        assert_eq!((training.len(), validation.len()), (1420, 158));
        assert_eq!(training[..5], [1239, 813, 1174, 534, 514]);
        assert!(validation.iter().all(|row| !training.contains(row)));
    }

    #[test]
    fn a_half_is_rounded_to_even_as_python_does() {
        assert_eq!(weak_split(5, 0.1).0.len(), 4);
        assert_eq!(weak_split(15, 0.1).0.len(), 14);
    }
}
