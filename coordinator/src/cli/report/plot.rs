//! Axes and marks, as SVG.

use maud::{Markup, html};

const SIZE: [f64; 2] = [520.0, 320.0];
/// The plotted area's edges.
const ACROSS: [f64; 2] = [58.0, 488.0];
const UPWARDS: [f64; 2] = [272.0, 12.0];
/// About how many ticks an axis has.
const TICKS: f64 = 5.0;

pub struct Axis {
    title: &'static str,
    range: [f64; 2],
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

/// `None` if there are no values.
fn extent(values: impl IntoIterator<Item = f64>) -> Option<[f64; 2]> {
    let ends = values.into_iter().filter(|value| value.is_finite()).map(|value| [value; 2]);
    ends.reduce(|[low, high], [value, _]| [low.min(value), high.max(value)])
}

impl Axis {
    /// It covers `values`, with round ticks that are at least `finest` apart.
    pub fn linear(title: &'static str, values: impl IntoIterator<Item = f64>, finest: f64) -> Option<Axis> {
        let [low, high] = extent(values)?;
        let least = ((high - low) / TICKS).max(finest);
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|digit| digit * power)
            .into_iter()
            .find(|step| *step >= 0.999 * least)?;
        let first = (low / step + 1e-9).floor() as i64;
        let last = ((high / step - 1e-9).ceil() as i64).max(first + 1);
        let decimals = (-step.log10() - 1e-9).ceil().max(0.0) as usize;
        let ticks =
            (first..=last).map(|index| index as f64 * step).map(|tick| (tick, format!("{tick:.decimals$}")));
        let range = [first, last].map(|index| index as f64 * step);
        Some(Axis { title, range, is_logarithmic: false, ticks: ticks.collect() })
    }

    /// It covers positive `values`.
    pub fn logarithmic(
        title: &'static str,
        values: impl IntoIterator<Item = f64>,
        label: impl Fn(f64) -> String,
    ) -> Option<Axis> {
        let [low, high] = extent(values.into_iter().filter(|value| *value > 0.0))?;
        let digits: &[f64] = match high / low {
            30.0.. => &[1.0],
            3.0.. => &[1.0, 2.0, 5.0],
            _ => &[1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0],
        };
        let powers = low.log10().floor() as i32 - 1..=high.log10().ceil() as i32 + 1;
        let round = Vec::from_iter(
            powers.flat_map(|power| digits.iter().map(move |digit| digit * 10f64.powi(power))),
        );
        let first = round.iter().rposition(|tick| *tick < low / 1.05)?;
        let last = round.iter().position(|tick| *tick > high * 1.05)?;
        let ticks =
            round[first..=last].iter().step_by((last - first).div_ceil(7)).map(|&tick| (tick, label(tick)));
        Some(Axis { title, range: [round[first], round[last]], is_logarithmic: true, ticks: ticks.collect() })
    }

    fn place(&self, value: f64, [from, to]: [f64; 2]) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let [low, high] = self.range.map(scaled);
        ((from + (to - from) * (scaled(value) - low) / (high - low)) * 10.0).round() / 10.0
    }
}

pub struct Plot {
    x: Axis,
    y: Axis,
}

impl Plot {
    /// A titled figure. If an axis has no values it says so, and `marks` is not called.
    pub fn figure(
        title: &str,
        x: Option<Axis>,
        y: Option<Axis>,
        marks: impl FnOnce(&Plot) -> Markup,
    ) -> Markup {
        html! {
            figure {
                figcaption { (title) }
                @if let Some((x, y)) = x.zip(y) {
                    @let plot = Plot { x, y };
                    svg viewBox={"0 0 " (SIZE[0]) " " (SIZE[1])} role="img" aria-label=(title) { (plot.axes()) (marks(&plot)) }
                } @else {
                    p.empty { "Nothing to plot." }
                }
            }
        }
    }

    fn axes(&self) -> Markup {
        let middle = |[from, to]: [f64; 2]| (from + to) / 2.0;
        html! {
            @for (tick, label) in &self.x.ticks {
                @let x = self.x.place(*tick, ACROSS);
                line.grid x1=(x) x2=(x) y1=(UPWARDS[0]) y2=(UPWARDS[1]) {}
                text x=(x) y=(UPWARDS[0] + 18.0) text-anchor="middle" { (label) }
            }
            @for (tick, label) in &self.y.ticks {
                @let y = self.y.place(*tick, UPWARDS);
                line.grid x1=(ACROSS[0]) x2=(ACROSS[1]) y1=(y) y2=(y) {}
                text x=(ACROSS[0] - 7.0) y=(y + 4.0) text-anchor="end" { (label) }
            }
            text x=(middle(ACROSS)) y=(SIZE[1] - 8.0) text-anchor="middle" { (self.x.title) }
            text transform={"translate(13 " (middle(UPWARDS)) ") rotate(-90)"} text-anchor="middle" { (self.y.title) }
        }
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.x.place(x, ACROSS), self.y.place(y, UPWARDS))
    }

    /// `tip` shows under the pointer. A line of one point is a dot.
    pub fn line(&self, class: &str, tip: &str, points: &[(f64, f64)]) -> Markup {
        if let [only] = points {
            return self.dot(class, tip, *only, 3.0);
        }
        let places =
            Vec::from_iter(points.iter().map(|&point| self.place(point)).map(|(x, y)| format!("{x},{y}")));
        html! { @if !points.is_empty() { polyline class=(class) points=(places.join(" ")) { title { (tip) } } } }
    }

    pub fn dot(&self, class: &str, tip: &str, point: (f64, f64), radius: f64) -> Markup {
        let (x, y) = self.place(point);
        html! { circle class=(class) cx=(x) cy=(y) r=(radius) { title { (tip) } } }
    }

    /// A horizontal bar at height `y`, cut off at the ends of the axis.
    pub fn error_bar(&self, across: std::ops::RangeInclusive<f64>, y: f64) -> Markup {
        let [low, high] = self.x.range;
        let (left, y) = self.place((across.start().clamp(low, high), y));
        let right = self.x.place(across.end().clamp(low, high), ACROSS);
        html! { line.uncertainty x1=(left) x2=(right) y1=(y) y2=(y) {} }
    }

    /// The right end of the horizontal axis.
    pub fn right(&self) -> f64 {
        self.x.range[1]
    }
}

/// A line that keeps each point's height until the next.
pub fn staircase(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mut corners: Vec<(f64, f64)> = Vec::new();
    for (index, &(x, y)) in points.iter().enumerate() {
        match corners.last().copied() {
            Some((_, height)) if height != y => corners.extend([(x, height), (x, y)]),
            Some(_) if index + 1 < points.len() => {}
            _ => corners.push((x, y)),
        }
    }
    corners
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_axis_covers_its_values_with_a_few_distinct_ticks(low in -9.0..6.0, decades in prop_oneof![Just(0.0), 0.0..9.0]) {
            let values = [low, low + decades].map(|power: f64| 10f64.powf(power));
            for axis in [Axis::linear("", values, 0.01), Axis::logarithmic("", values, |tick| tick.to_string())] {
                let axis = axis.unwrap();
                prop_assert!(values.iter().all(|value| (0.0..=100.0).contains(&axis.place(*value, [0.0, 100.0]))));
                prop_assert!((2..=8).contains(&axis.ticks.len()) && axis.ticks.windows(2).all(|pair| pair[0].1 != pair[1].1));
            }
        }
    }
}
