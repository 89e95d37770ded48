//! A timeline of operations in the Trace Event format, which Perfetto and `chrome://tracing` open.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::json;

use crate::{Device, Lane};

pub struct Span {
    pub name: &'static str,
    pub device: Device,
    pub lane: Lane,
    pub worker: usize,
    pub start: Instant,
    pub end: Instant,
}

pub fn to_json(spans: &[Span]) -> String {
    let origin = spans.iter().map(|span| span.start).min().unwrap_or_else(Instant::now);
    let micros = |from: Instant, to: Instant| (to - from).as_secs_f64() * 1e6;
    let tracks: BTreeMap<usize, &Span> = spans.iter().map(|span| (span.worker, span)).collect();
    let names = tracks.iter().map(|(worker, span)| {
        let name = format!("{} {:?}", span.device, span.lane);
        json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": worker + 1, "args": {"name": name}})
    });
    let slices = spans.iter().map(|span| {
        let start = micros(origin, span.start);
        let length = micros(span.start, span.end);
        json!({"ph": "X", "name": span.name, "pid": 1, "tid": span.worker + 1, "ts": start, "dur": length})
    });
    json!({"traceEvents": names.chain(slices).collect::<Vec<_>>()}).to_string()
}
