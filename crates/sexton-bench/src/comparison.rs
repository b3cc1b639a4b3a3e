//! The table that compares the subjects. Lower is better for every metric.

use std::collections::BTreeMap;

use clap::ValueEnum;

use crate::chart::Bar;
use crate::report::quantile;
use crate::trial::Subject;

/// One measurement.
pub(crate) struct Sample {
    pub(crate) metric: String,
    pub(crate) value: f64,
    /// Whether the metric belongs in the chart.
    pub(crate) is_headline: bool,
}

impl Sample {
    /// The name ends in the unit, as in `Takeover, ms`.
    pub(crate) fn new(metric: impl Into<String>, value: f64) -> Self {
        Self { metric: metric.into(), value, is_headline: false }
    }

    pub(crate) fn headline(metric: impl Into<String>, value: f64) -> Self {
        Self { is_headline: true, ..Self::new(metric, value) }
    }
}

struct Row {
    metric: String,
    is_headline: bool,
    /// Sorted.
    samples: BTreeMap<Subject, Vec<f64>>,
}

impl Row {
    /// The unthrottled kube-controller-manager's median divided by Sexton's.
    fn ratio(&self) -> Option<f64> {
        let median = |subject| self.samples.get(&subject).map(|samples| quantile(samples, 0.5));
        Some(median(Subject::Unthrottled)? / median(Subject::Sexton)?).filter(|ratio| ratio.is_finite())
    }

    fn line(&self) -> String {
        let cell = |subject| match self.samples.get(subject).map(Vec::as_slice) {
            None | Some([]) => String::new(),
            Some([only]) => number(*only),
            Some(all @ [least, .., most]) => {
                format!("{} ({}–{})", number(quantile(all, 0.5)), number(*least), number(*most))
            }
        };
        let cells: Vec<String> = Subject::value_variants().iter().map(cell).collect();
        format!("| {} | {} | {} |", self.metric, cells.join(" | "), self.ratio().map(number).unwrap_or_default())
    }
}

/// Three significant digits, or the whole number.
pub(crate) fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

#[derive(Default)]
pub(crate) struct Comparison {
    rows: Vec<Row>,
    printed: usize,
}

pub(crate) fn heading() {
    println!(
        "| Median (range) | Sexton | Unthrottled KCM | KCM | Bare client | Unthrottled ÷ Sexton |\n|---|---|---|---|---|---|"
    );
}

impl Comparison {
    pub(crate) fn add(&mut self, subject: Subject, Sample { metric, value, is_headline }: Sample) {
        let index = self.rows.iter().position(|row| row.metric == metric).unwrap_or_else(|| {
            self.rows.push(Row { metric, is_headline, samples: BTreeMap::new() });
            self.rows.len() - 1
        });
        let samples = self.rows[index].samples.entry(subject).or_default();
        samples.insert(samples.partition_point(|each| *each < value), value);
    }

    pub(crate) fn print_new_rows(&mut self) {
        let new = std::mem::replace(&mut self.printed, self.rows.len());
        self.rows[new..].iter().for_each(|row| println!("{}", row.line()));
    }

    pub(crate) fn headlines(&self) -> Vec<Bar<'_>> {
        let headlines = self.rows.iter().filter(|row| row.is_headline);
        headlines.filter_map(|row| Some(Bar { metric: &row.metric, ratio: row.ratio()? })).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_each_median_its_range_and_the_ratio() {
        let mut comparison = Comparison::default();
        for (subject, value) in
            [(Subject::Sexton, 4.0), (Subject::Unthrottled, 250.0), (Subject::Sexton, 0.5), (Subject::Sexton, 2.0)]
        {
            comparison.add(subject, Sample::headline("Time, ms", value));
        }
        assert_eq!(comparison.rows[0].line(), "| Time, ms | 2.00 (0.500–4.00) | 250 |  |  | 125 |");
        assert_eq!(comparison.headlines(), [Bar { metric: "Time, ms", ratio: 125.0 }]);
    }
}
