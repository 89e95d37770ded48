//! Curves over steps, as an SVG drawing.

use html_escape::encode_safe as escape;

use crate::dashboard::number;

const MAX_POINTS: usize = 400;
// The plot's place within a chart of 480 by 250.
const LEFT: f64 = 56.0;
const TOP: f64 = 10.0;
const WIDTH: f64 = 404.0;
const HEIGHT: f64 = 214.0;

pub struct Line<'r> {
    pub name: &'r str,
    pub color: &'r str,
    /// Steps and values.
    pub curve: &'r [(i64, f32)],
}

struct Point {
    step: f64,
    value: f64,
}

/// Round values that cover a range in a few equal strides.
struct Axis {
    ticks: Vec<f64>,
    stride: f64,
}

pub fn chart(lines: &[Line<'_>]) -> String {
    let points: Vec<Vec<Point>> = lines.iter().map(|line| thinned(line.curve)).collect();
    let steps = Axis::covering(points.iter().flatten().map(|point| point.step).chain([0.0]));
    let values = Axis::covering(points.iter().flatten().map(|point| point.value));
    let x = |step: f64| LEFT + WIDTH * steps.share(step);
    let y = |value: f64| TOP + HEIGHT * (1.0 - values.share(value));

    let mut svg = String::from("<svg viewBox='0 0 480 250' role=img>");
    for &tick in &values.ticks {
        let y = y(tick);
        svg += &format!("<path d='M{LEFT} {y:.1}h{WIDTH}'/>");
        svg += &format!("<text class=y x=50 y={y:.1}>{}</text>", values.label(tick));
    }
    for &tick in &steps.ticks {
        svg += &format!("<text class=x x={:.1} y=242>{}</text>", x(tick), number(tick));
    }
    for (line, points) in lines.iter().zip(&points) {
        // The first point comes twice, so that a curve of one point shows as a dot.
        let points = points.iter().take(1).chain(points);
        let points: String =
            points.map(|point| format!("{:.1},{:.1} ", x(point.step), y(point.value))).collect();
        let title = escape(line.name);
        svg +=
            &format!("<polyline stroke='{}' points='{points}'><title>{title}</title></polyline>", line.color);
    }
    svg + "</svg>"
}

/// Averages neighbouring points until few enough are left.
fn thinned(curve: &[(i64, f32)]) -> Vec<Point> {
    let mean = |neighbors: &[(i64, f32)]| {
        let (last_step, _) = neighbors[neighbors.len() - 1];
        let sum: f64 = neighbors.iter().map(|&(_, value)| f64::from(value)).sum();
        Point { step: last_step as f64, value: sum / neighbors.len() as f64 }
    };
    curve.chunks(curve.len().div_ceil(MAX_POINTS).max(1)).map(mean).collect()
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone) -> Axis {
        let low = values.clone().fold(f64::MAX, f64::min);
        let high = values.fold(f64::MIN, f64::max);
        // A flat curve still needs some range to be drawn in.
        let span = (high - low).max(high.abs().max(low.abs()) * 1e-3).max(1e-12);
        let unit = 10f64.powf((span / 5.0).log10().floor());
        let strides = [unit, 2.0 * unit, 5.0 * unit];
        let stride = strides.into_iter().find(|stride| span / stride <= 5.0).unwrap_or(10.0 * unit);
        let first = (low / stride).floor() as i64;
        let last = ((high / stride).ceil() as i64).max(first + 1);
        Axis { ticks: (first..=last).map(|tick| tick as f64 * stride).collect(), stride }
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        (value - self.ticks[0]) / (self.ticks[self.ticks.len() - 1] - self.ticks[0])
    }

    fn label(&self, tick: f64) -> String {
        let decimals = (-self.stride.log10().floor()).max(0.0) as usize;
        if decimals > 5 || tick.abs() >= 1e6 { format!("{tick:.1e}") } else { format!("{tick:.decimals$}") }
    }
}
