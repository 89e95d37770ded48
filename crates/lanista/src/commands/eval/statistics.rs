//! A mean, and how sure it is.

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of the 95% interval. That takes two independent trials.
    pub margin: Option<f64>,
}

impl Estimate {
    /// The mean of all values, of which only those in different `trials` are independent.
    ///
    /// The standard error is the cluster-robust one, which is the usual one if each trial has one value.
    pub fn of(trials: &[Vec<f64>]) -> Option<Estimate> {
        let freedom = trials.len().checked_sub(1)?;
        let count = trials.iter().flatten().count() as f64;
        let mean = trials.iter().flatten().sum::<f64>() / count;
        if freedom == 0 {
            return Some(Estimate { mean, margin: None });
        }
        let deviation = |trial: &Vec<f64>| trial.iter().map(|value| value - mean).sum::<f64>();
        let squares: f64 = trials.iter().map(|trial| deviation(trial).powi(2)).sum();
        let standard_error = (squares * trials.len() as f64 / freedom as f64).sqrt() / count;
        Some(Estimate { mean, margin: Some(students_quantile(freedom) * standard_error) })
    }
}

/// The 97.5% quantile of Student's t: from a table, and then from a series in `1 / freedom` that is within 0.1%.
fn students_quantile(freedom: usize) -> f64 {
    const TABLE: [f64; 4] = [12.706, 4.303, 3.182, 2.776];
    const SERIES: [f64; 5] = [1.96, 2.372, 2.823, 2.556, 1.590];
    match TABLE.get(freedom - 1) {
        Some(&quantile) => quantile,
        None => SERIES.iter().zip(0..).map(|(term, power)| term / (freedom as f64).powi(power)).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::Estimate;

    #[test]
    fn intervals_follow_students_table_and_mates_add_no_certainty() {
        for (count, quantile) in [(2, 12.706), (6, 2.571), (10, 2.262), (100, 1.984)] {
            for mates in [1, 3] {
                let trials: Vec<Vec<f64>> =
                    (0..count).map(|trial| vec![[4.0, 6.0][trial % 2]; mates]).collect();
                let Estimate { mean, margin } = Estimate::of(&trials).unwrap();
                let expected = quantile / (count as f64 - 1.0).sqrt();
                assert_eq!(mean, 5.0);
                assert!((margin.unwrap() / expected - 1.0).abs() < 1e-3, "{count}: {margin:?}");
            }
        }
    }
}
