//! The front of quality against cost.

/// For each (cost, score), whether no other is as cheap and as good, and better in one of the two.
pub fn front(points: &[(f64, f64)]) -> Vec<bool> {
    let mut order = Vec::from_iter(0..points.len());
    order.sort_by(|&a, &b| points[a].0.total_cmp(&points[b].0).then(points[b].1.total_cmp(&points[a].1)));
    let (mut is_on, mut last) = (vec![false; points.len()], None::<(f64, f64)>);
    for index in order {
        if last.is_none_or(|last| points[index] == last || points[index].1 > last.1) {
            (is_on[index], last) = (true, Some(points[index]));
        }
    }
    is_on
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_comparing_every_pair(points in prop::collection::vec((0..5u8, 0..5u8), 0..12)) {
            let is_beaten = |own: &(u8, u8)| points.iter().any(|other| other != own && other.0 <= own.0 && other.1 >= own.1);
            let marks = front(&Vec::from_iter(points.iter().map(|&(cost, score)| (cost.into(), score.into()))));
            prop_assert_eq!(marks, Vec::from_iter(points.iter().map(|point| !is_beaten(point))));
        }
    }
}
