//! The metrics that hooks write, under their own names.

mod operation;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use self::operation::{MetricError, Operation, Type};
use super::documents;
use crate::lock;

/// For each hook, as Prometheus counts them.
const MAX_SERIES: usize = 2000;

#[derive(Clone, Debug, Default)]
pub(super) struct CustomMetrics(Arc<Mutex<Families>>);

#[derive(Debug, Default)]
struct Families(BTreeMap<String, Family>);

#[derive(Debug)]
struct Family {
    kind: Type,
    /// By their labels, `hook` first.
    series: BTreeMap<Vec<(String, String)>, Series>,
}

#[derive(Debug, Default)]
struct Series {
    group: String,
    /// A histogram's sum.
    value: f64,
    /// Not cumulative; the last is for what exceeds every bucket.
    counts: Vec<u64>,
}

impl CustomMetrics {
    /// Applies a run's operations at once. Returns those that it refused, each after its number.
    pub(super) fn apply(&self, hook: &str, written: &[u8]) -> Vec<(usize, MetricError)> {
        let text = documents::decode(written);
        let read = || serde_json::Deserializer::from_str(&text).into_iter::<Operation>();
        // Syntax and types go first, so that half a file does not expire a whole group.
        let mut groups = BTreeSet::new();
        for (number, operation) in (1..).zip(read()) {
            match operation {
                Ok(operation) => groups.insert(operation.group),
                Err(error) => return vec![(number, error.into())],
            };
        }
        groups.remove("");
        let mut families = lock(&self.0);
        families.expire(&groups);
        let (mut used, mut refused) = (families.series_of(hook), Vec::new());
        for (number, operation) in (1..).zip(read().flatten()) {
            match operation.check() {
                Ok(Some((kind, value))) => {
                    let recorded = families.record(hook, &mut used, operation, kind, value);
                    refused.extend(recorded.err().map(|error| (number, error)));
                }
                // Each group that a run names has expired already.
                Ok(None) => {}
                Err(error) => refused.push((number, error)),
            }
        }
        refused
    }
}

impl Type {
    /// The series that one set of labels makes.
    fn weight(&self) -> usize {
        if let Self::Histogram(buckets) = self { buckets.len() + 3 } else { 1 }
    }
}

impl Families {
    fn expire(&mut self, groups: &BTreeSet<String>) {
        self.0.retain(|_, family| {
            family.series.retain(|_, series| !groups.contains(&series.group));
            !family.series.is_empty()
        });
    }

    fn series_of(&self, hook: &str) -> usize {
        let of = |it: &Family| it.series.keys().filter(|labels| labels[0].1 == hook).count();
        self.0.values().map(|family| of(family) * family.kind.weight()).sum()
    }

    fn record(
        &mut self,
        hook: &str,
        used: &mut usize,
        Operation { name, group, labels, .. }: Operation,
        kind: Type,
        value: f64,
    ) -> Result<(), MetricError> {
        if let Some(rival) = self.rival(&name, &kind) {
            return Err(MetricError::Taken(rival));
        }
        // To Prometheus, an empty label is none.
        let labels =
            labels.into_iter().flatten().filter(|(key, it)| key != "hook" && !it.is_empty());
        let labels: Vec<_> = [("hook".into(), hook.into())].into_iter().chain(labels).collect();
        if !self.0.get(&name).is_some_and(|family| family.series.contains_key(&labels)) {
            if *used + kind.weight() > MAX_SERIES {
                return Err(MetricError::TooMany(*used));
            }
            *used += kind.weight();
        }
        let family = self.0.entry(name).or_insert(Family { kind, series: BTreeMap::new() });
        let series = family.series.entry(labels).or_default();
        series.group = group;
        series.value = if family.kind == Type::Gauge { value } else { series.value + value };
        if let Type::Histogram(buckets) = &family.kind {
            series.counts.resize(buckets.len() + 1, 0);
            series.counts[buckets.partition_point(|bound| *bound < value)] += 1;
        }
        Ok(())
    }

    /// A metric that would have a name on the page in common with this one.
    fn rival(&self, name: &str, kind: &Type) -> Option<String> {
        if let Some(family) = self.0.get(name) {
            return (family.kind != *kind).then(|| name.into());
        }
        let suffixes = ["_bucket", "_count", "_sum"];
        let is_histogram = |kind: &Type| matches!(kind, Type::Histogram(_));
        let longer = suffixes.iter().filter(|_| is_histogram(kind)).map(|it| format!("{name}{it}"));
        let shorter = suffixes.iter().filter_map(|suffix| name.strip_suffix(suffix));
        let shorter = shorter.filter(|it| self.0.get(*it).is_some_and(|it| is_histogram(&it.kind)));
        longer.filter(|it| self.0.contains_key(it)).chain(shorter.map(Into::into)).next()
    }
}

impl Collector for CustomMetrics {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let families = &lock(&self.0).0;
        for (name, Family { kind, series }) in families {
            // OpenMetrics has no counter without this suffix, and the hook's name must stay.
            let stem = name.strip_suffix("_total");
            let stem = stem.filter(|stem| !stem.is_empty() && !families.contains_key(*stem));
            let (name, shown) = match (kind, stem) {
                (Type::Counter, Some(stem)) => (stem, MetricType::Counter),
                (Type::Counter, None) => (name.as_str(), MetricType::Unknown),
                (Type::Gauge, _) => (name.as_str(), MetricType::Gauge),
                (Type::Histogram(_), _) => (name.as_str(), MetricType::Histogram),
            };
            let mut family = page.encode_descriptor(name, "Written by a hook.", None, shown)?;
            for (labels, Series { value, counts, .. }) in series {
                let mut one = family.encode_family(labels)?;
                match (kind, stem) {
                    (Type::Counter, Some(_)) => {
                        one.encode_counter::<NoLabelSet, _, f64>(value, None)
                    }
                    (Type::Histogram(bounds), _) => {
                        let bounds = bounds.iter().copied().chain([f64::INFINITY]);
                        let buckets: Vec<_> = bounds.zip(counts.iter().copied()).collect();
                        one.encode_histogram::<NoLabelSet>(
                            *value,
                            counts.iter().sum(),
                            &buckets,
                            None,
                        )
                    }
                    _ => one.encode_gauge(value),
                }?;
            }
        }
        Ok(())
    }
}
