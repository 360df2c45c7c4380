//! The recipe's split of the weak clips, which pandas makes with NumPy's `RandomState(42)`.

use rand_mt::Mt;

const SEED: u32 = 42;

/// The rows that train, in the order drawn, and the rows that validate, in table order.
pub(crate) fn weak_split(rows: usize, validation_share: f64) -> (Vec<usize>, Vec<usize>) {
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
