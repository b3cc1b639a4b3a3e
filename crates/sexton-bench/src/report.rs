//! The Markdown table for the workloads that do not compare subjects.

use std::time::Duration;

pub(crate) fn heading() {
    println!("\n| Measure | Median | Quartiles | Range | Rounds |\n|---|---|---|---|---|");
}

pub(crate) fn times(measure: &str, samples: &[Duration]) {
    println!("{}", row(measure, samples.iter().map(|time| time.as_secs_f64() * 1000.0).collect(), 1, " ms"));
}

pub(crate) fn values(measure: &str, samples: Vec<f64>, unit: &str) {
    println!("{}", row(measure, samples, 1, unit));
}

/// Divides round by round, so that a slow period of the machine cancels out.
pub(crate) fn ratios(measure: &str, ours: &[Duration], theirs: &[Duration]) {
    let ratios = ours.iter().zip(theirs).map(|(ours, theirs)| ours.div_duration_f64(*theirs));
    println!("{}", row(measure, ratios.collect(), 2, ""));
}

fn row(measure: &str, mut samples: Vec<f64>, decimals: usize, unit: &str) -> String {
    samples.sort_by(f64::total_cmp);
    let [least, lower, median, upper, most] =
        [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| format!("{:.decimals$}", quantile(&samples, share)));
    format!("| {measure} | {median}{unit} | {lower} to {upper} | {least} to {most} | {} |", samples.len())
}

/// Interpolates between the two nearest samples.
pub(crate) fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::row;

    #[test]
    fn a_row_has_the_median_and_the_spread() {
        assert_eq!(row("Even", vec![9.0, 1.0, 5.0, 3.0], 1, " ms"), "| Even | 4.0 ms | 2.5 to 6.0 | 1.0 to 9.0 | 4 |");
        assert_eq!(row("One", vec![2.0], 0, ""), "| One | 2 | 2 to 2 | 2 to 2 | 1 |");
    }
}
