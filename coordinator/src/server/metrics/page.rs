//! Collects the samples of one scrape.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

/// Names and values. Prometheus keeps the names `job` and `instance` for itself.
pub(super) type Labels<'a> = [(&'static str, &'a str)];

/// By name, without the prefix `sedcoord_`.
#[derive(Debug, Clone, Default)]
pub(super) struct Page(BTreeMap<&'static str, Family>);

#[derive(Debug, Clone)]
struct Family {
    help: &'static str,
    kind: MetricType,
    /// By their labels, since Prometheus refuses a series that comes twice.
    samples: BTreeMap<BTreeMap<&'static str, String>, Metric>,
}

impl Page {
    /// Leaves out a value that is unknown or not finite.
    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &Labels,
        value: impl Into<Option<f64>>,
    ) {
        if let Some(value) = value.into().filter(|value| value.is_finite()) {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            self.sample(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
        }
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &Labels, value: f64) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.sample(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    /// Each bucket is an upper bound, and how many of the `count` values were no larger.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &Labels,
        buckets: impl Iterator<Item = (f64, u64)>,
        (count, sum): (u64, f64),
    ) {
        let bucket = |(bound, count)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.map(bucket).collect());
        histogram.set_sample_count(count);
        histogram.set_sample_sum(sum);
        self.sample(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    pub fn extend(&mut self, other: &Self) {
        for (name, family) in &other.0 {
            self.family(name, family.help, family.kind).samples.extend(family.samples.clone());
        }
    }

    pub fn encode(self) -> prometheus::Result<String> {
        let pair = |(name, value): (&str, String)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value);
            pair
        };
        let labelled = |(labels, mut metric): (BTreeMap<_, _>, Metric)| {
            metric.set_label(labels.into_iter().map(pair).collect());
            metric
        };
        let family = |(name, Family { help, kind, samples })| {
            let mut family = MetricFamily::default();
            family.set_name(format!("sedcoord_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(samples.into_iter().map(labelled).collect());
            family
        };
        TextEncoder::new().encode_to_string(&self.0.into_iter().map(family).collect::<Vec<_>>())
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.entry(name).or_insert(Family { help, kind, samples: BTreeMap::new() })
    }

    fn sample(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        labels: &Labels,
    ) -> &mut Metric {
        let labels = labels.iter().map(|(name, value)| (*name, value.to_string())).collect();
        self.family(name, help, kind).samples.entry(labels).or_default()
    }
}
