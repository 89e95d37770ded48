//! TensorBoard's event files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use lanista_rl::statistics::Statistics;
use prost::Message;

use self::proto::*;
use crate::{Result, files};

const PREFIX: &str = "events.out.tfevents.";
/// Stands where `mlagents-learn` puts the name of the machine.
const OWN: &str = ".lanista.";
const MAX_FILE: u64 = 2 << 30;
const BUCKETS: usize = 30;
const SESSION_START: i32 = 1;
const STRING: i32 = 7;

/// TensorBoard's messages, with only the fields that are used.
mod proto {
    use prost::Message;

    lanista_unity::messages! {
        Event {
            wall_time: f64 = (double, tag = "1"),
            step: i64 = (int64, tag = "2"),
            file_version: Option<String> = (string, optional, tag = "3"),
            summary: Option<Summary> = (message, optional, tag = "5"),
            session: Option<Session> = (message, optional, tag = "7"),
        }
        Session { status: i32 = (int32, tag = "1"), }
        Summary { values: Vec<Value> = (message, repeated, tag = "1"), }
        Value {
            tag: String = (string, tag = "1"),
            scalar: Option<f32> = (float, optional, tag = "2"),
            histogram: Option<Histogram> = (message, optional, tag = "5"),
            tensor: Option<Text> = (message, optional, tag = "8"),
            metadata: Option<Metadata> = (message, optional, tag = "9"),
        }
        Histogram {
            min: f64 = (double, tag = "1"),
            max: f64 = (double, tag = "2"),
            count: f64 = (double, tag = "3"),
            sum: f64 = (double, tag = "4"),
            squares: f64 = (double, tag = "5"),
            limits: Vec<f64> = (double, repeated, tag = "6"),
            buckets: Vec<f64> = (double, repeated, tag = "7"),
        }
        Text {
            data_type: i32 = (int32, tag = "1"),
            strings: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "8"),
        }
        Metadata { plugin: Plugin = (message, required, tag = "1"), }
        Plugin { name: String = (string, tag = "1"), }
    }
}

/// Appends summaries to one event file.
pub struct EventWriter {
    path: PathBuf,
    file: File,
}

impl EventWriter {
    /// Starts a file that supersedes whatever earlier files hold after `step`.
    pub fn create(folder: &Path, step: u64, hyperparameters: &str) -> Result<EventWriter> {
        let time = crate::now().floor();
        let path = files::first_free(|number| folder.join(format!("{PREFIX}{time:.0}{OWN}{number:03}")));
        let file = File::create_new(&path).map_err(files::failed("create", &path))?;
        let mut writer = EventWriter { path, file };
        writer.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        writer.write(Event {
            step: step as i64 + 1,
            session: Some(Session { status: SESSION_START }),
            ..Event::default()
        })?;
        // TensorBoard renders Markdown, in which indented lines stay as they are.
        let text: String = hyperparameters.lines().map(|line| format!("    {line}\n")).collect();
        let tensor = Text { data_type: STRING, strings: vec![text.into()] };
        let metadata = Metadata { plugin: Plugin { name: "text".into() } };
        let value = Value {
            tag: "Hyperparameters/text_summary".into(),
            tensor: Some(tensor),
            metadata: Some(metadata),
            ..Value::default()
        };
        writer.write(Event {
            step: step as i64,
            summary: Some(Summary { values: vec![value] }),
            ..Event::default()
        })?;
        Ok(writer)
    }

    /// Whether the file is still where it was created.
    pub(super) fn is_in(&self, folder: &Path) -> bool {
        self.path.parent() == Some(folder) && self.path.exists()
    }

    /// Appends one summary.
    pub fn add(&mut self, step: u64, statistics: &Statistics) -> Result<()> {
        let mut values = Vec::new();
        for (tag, tally) in &statistics.0 {
            values.push(Value { tag: tag.clone(), scalar: Some(tally.value() as f32), ..Value::default() });
            if let Some(histogram) = histogram(&tally.samples) {
                values.push(Value {
                    tag: format!("{tag}_hist"),
                    histogram: Some(histogram),
                    ..Value::default()
                });
            }
        }
        self.write(Event { step: step as i64, summary: Some(Summary { values }), ..Event::default() })
    }

    fn write(&mut self, event: Event) -> Result<()> {
        let data = Event { wall_time: crate::now(), ..event }.encode_to_vec();
        let len = (data.len() as u64).to_le_bytes();
        let record = [&len[..], &masked_checksum(&len), &data, &masked_checksum(&data)].concat();
        Ok(self.file.write_all(&record).map_err(files::failed("write", &self.path))?)
    }
}

fn masked_checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn histogram(samples: &[f32]) -> Option<Histogram> {
    let values = || samples.iter().map(|&x| f64::from(x)).filter(|x| x.is_finite());
    let min = values().reduce(f64::min)?;
    let max = values().reduce(f64::max)?;
    let mut buckets = vec![0.0; if max > min { BUCKETS } else { 1 }];
    let width = (max - min) / buckets.len() as f64;
    let last = buckets.len() - 1;
    for x in values() {
        buckets[(((x - min) / width) as usize).min(last)] += 1.0;
    }
    let limits = (1..=buckets.len()).map(|bucket| min + width * bucket as f64).collect();
    Some(Histogram {
        min,
        max,
        count: values().count() as f64,
        sum: values().sum(),
        squares: values().map(|x| x * x).sum(),
        limits,
        buckets,
    })
}

pub(super) fn is_event_file(path: &Path) -> bool {
    files::name_of(path).starts_with(PREFIX)
}

/// When `mlagents-learn` began this event file, in whole seconds since 1970. `None` for any other file.
pub(super) fn begun_by_python(path: &Path) -> Option<u64> {
    let name = files::name_of(path);
    let rest = name.strip_prefix(PREFIX).filter(|rest| !rest.contains(OWN))?;
    rest.split('.').next()?.parse().ok()
}

/// Each tag's steps and values.
pub type Curves = BTreeMap<String, Vec<(i64, f32)>>;

/// The scalars in a behaviour's folder, from either trainer. A resumed run replaces the steps it went over again.
pub fn read_curves(folder: &Path) -> Result<Curves> {
    let mut curves = Curves::new();
    for path in files::list(folder).iter().filter(|path| is_event_file(path)) {
        add_curves(&files::read(path, MAX_FILE)?, &mut curves);
    }
    Ok(curves)
}

/// Stops at the first record that is not whole, as after a crash.
pub fn add_curves(mut bytes: &[u8], curves: &mut Curves) {
    let mut next = || {
        let len = usize::try_from(u64::from_le_bytes(*bytes.split_off(..12)?.first_chunk()?)).ok()?;
        let data = bytes.split_off(..len)?;
        (bytes.split_off(..4)? == masked_checksum(data)).then(|| Event::decode(data).unwrap_or_default())
    };
    while let Some(Event { step, summary, .. }) = next() {
        for Value { tag, scalar, .. } in summary.into_iter().flat_map(|summary| summary.values) {
            let Some(value) = scalar.filter(|value| value.is_finite()) else { continue };
            let curve = curves.entry(tag).or_default();
            curve.truncate(curve.partition_point(|&(earlier, _)| earlier < step));
            curve.push((step, value));
        }
    }
}
