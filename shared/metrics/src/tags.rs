//! F1 of clip-level tags.

use crate::roc::mean;

/// The macro F1 of a network's clip-level output.
///
/// Each clip is its probability for every class, and the indices of the classes that it is tagged with. A class is
/// predicted at a probability of 0.5 or more. One that is neither tagged nor predicted anywhere is left out of the
/// mean, and the result is `None` if all are.
///
/// ```
/// let clips = [(&[0.9, 0.5, 0.1][..], &[0][..]), (&[0.2, 0.1, 0.1], &[])];
/// assert_eq!(sedcoord_metrics::tag_f1(clips), Some(0.5));
/// ```
pub fn tag_f1<'a>(clips: impl IntoIterator<Item = (&'a [f32], &'a [usize])>) -> Option<f64> {
    // For each class: the hits, and the tags plus the predictions.
    let mut classes: Vec<(u32, u32)> = Vec::new();
    for (probabilities, tags) in clips {
        classes.resize(classes.len().max(probabilities.len()), (0, 0));
        for (class, (&probability, (hits, total))) in probabilities.iter().zip(&mut classes).enumerate() {
            let (predicted, tagged) = (probability >= 0.5, tags.contains(&class));
            *hits += u32::from(predicted && tagged);
            *total += u32::from(predicted) + u32::from(tagged);
        }
    }
    let present = classes.into_iter().filter(|&(_, total)| total > 0);
    mean(present.map(|(hits, total)| 2.0 * f64::from(hits) / f64::from(total)))
}
