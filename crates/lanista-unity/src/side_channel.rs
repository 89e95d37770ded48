//! The side channels: engine settings and environment parameters to Unity, statistics from it.

use bytes::{Buf, BufMut};
use lanista_rl::{Aggregation, Sampler};

use crate::{Error, fail};

const ENGINE: [u8; 16] = guid(0xe951342c_4f7e_11ea_b238_784f4387d1f7);
const PARAMETERS: [u8; 16] = guid(0x534c891e_810f_11ea_a9d0_822485860400);
const STATISTICS: [u8; 16] = guid(0xa1d8f7b7_cec8_50f9_b78b_d3e165a78520);
const MAX_TAG_LEN: usize = 1024;

/// In .NET's byte order: the first three groups are little-endian.
const fn guid(id: u128) -> [u8; 16] {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = id.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}

#[derive(Clone, Copy, Debug)]
pub struct EngineSettings {
    pub width: i32,
    pub height: i32,
    pub quality_level: i32,
    pub time_scale: f32,
    pub target_frame_rate: i32,
    pub capture_frame_rate: i32,
}

impl Default for EngineSettings {
    fn default() -> Self {
        EngineSettings {
            width: 84,
            height: 84,
            quality_level: 5,
            time_scale: 20.0,
            target_frame_rate: -1,
            capture_frame_rate: 60,
        }
    }
}

/// Every field of these channels is text or four bytes long.
fn put_frame(out: &mut Vec<u8>, channel: [u8; 16], key: Option<&str>, words: &[i32]) {
    let key =
        key.map(|key| key.chars().map(|c| if c.is_ascii() { c as u8 } else { b'?' }).collect::<Vec<u8>>());
    out.put_slice(&channel);
    out.put_u32_le((key.as_ref().map_or(0, |key| 4 + key.len()) + 4 * words.len()) as u32);
    if let Some(key) = key {
        out.put_u32_le(key.len() as u32);
        out.put_slice(&key);
    }
    words.iter().for_each(|&word| out.put_i32_le(word));
}

fn float(value: f64) -> i32 {
    (value as f32).to_bits() as i32
}

pub fn put_engine_settings(out: &mut Vec<u8>, settings: EngineSettings) {
    let EngineSettings { width, height, quality_level, time_scale, target_frame_rate, capture_frame_rate } =
        settings;
    let frames: [&[i32]; 5] = [
        &[0, width, height],
        &[1, quality_level],
        &[2, float(time_scale.into())],
        &[3, target_frame_rate],
        &[4, capture_frame_rate],
    ];
    frames.into_iter().for_each(|words| put_frame(out, ENGINE, None, words));
}

/// Each `player` gets seeds of its own, so that players do not all draw the same values.
pub fn put_parameter(out: &mut Vec<u8>, name: &str, sampler: &Sampler, player: u32) {
    let seeded = |seed: i32| seed.wrapping_add((player as i32).wrapping_mul(1_000_003));
    let words = match sampler {
        Sampler::Constant(own) => vec![0, float(own.value)],
        Sampler::Uniform(own) => vec![1, seeded(own.seed), 0, float(own.min_value), float(own.max_value)],
        Sampler::Gaussian(own) => vec![1, seeded(own.seed), 1, float(own.mean), float(own.st_dev)],
        Sampler::MultiRangeUniform(own) => {
            let bounds = own.intervals.as_flattened();
            [1, seeded(own.seed), 2, bounds.len() as i32]
                .into_iter()
                .chain(bounds.iter().map(|&bound| float(bound)))
                .collect()
        }
    };
    put_frame(out, PARAMETERS, Some(name), &words);
}

/// Adds the statistics among the frames. Returns whether any frame was for a channel of the game's own.
pub fn read_statistics(
    mut frames: &[u8],
    statistics: &mut Vec<(String, f32, Aggregation)>,
) -> Result<bool, Error> {
    fn counted<'b>(bytes: &mut &'b [u8]) -> Option<&'b [u8]> {
        let len = bytes.try_get_u32_le().ok()?;
        bytes.split_off(..len as usize)
    }
    let mut foreign = false;
    while !frames.is_empty() {
        let (Some(channel), Some(mut payload)) = (frames.split_off(..16), counted(&mut frames)) else {
            fail!("a side channel message is cut short");
        };
        if channel != STATISTICS {
            foreign = true;
            continue;
        }
        let (Some(tag), Ok(value)) = (counted(&mut payload), payload.try_get_f32_le()) else {
            fail!("a statistic is cut short")
        };
        let aggregations =
            [Aggregation::Average, Aggregation::MostRecent, Aggregation::Sum, Aggregation::Histogram];
        let aggregation =
            aggregations.get(payload.try_get_u32_le().unwrap_or(0) as usize).unwrap_or(&Aggregation::Average);
        statistics.push((
            String::from_utf8_lossy(&tag[..tag.len().min(MAX_TAG_LEN)]).into_owned(),
            value,
            *aggregation,
        ));
    }
    Ok(foreign)
}

#[cfg(test)]
mod tests {
    use lanista_rl::curriculum::MultiRange;

    use super::*;

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The expected bytes are those of `mlagents_envs` 1.1.0 for the same calls.
    #[test]
    fn frames_are_the_python_trainers() {
        let mut out = Vec::new();
        put_parameter(
            &mut out,
            "g",
            &Sampler::MultiRangeUniform(MultiRange { seed: 7, intervals: vec![[1.0, 2.0]] }),
            0,
        );
        assert_eq!(
            hex(&out),
            "1e894c530f81ea11a9d08224858604001d0000000100000067010000000700000002000000020000000000803f00000040"
        );
        out.clear();
        put_engine_settings(&mut out, EngineSettings::default());
        assert_eq!(
            hex(&out[..88]),
            "2c3451e97e4fea11b238784f4387d1f70c000000000000005400000054000000\
             2c3451e97e4fea11b238784f4387d1f7080000000100000005000000\
             2c3451e97e4fea11b238784f4387d1f708000000020000000000a041"
        );
    }

    #[test]
    fn statistics_are_read_past_unknown_channels_and_truncation_is_an_error() {
        let (mut frames, mut statistics) = (Vec::new(), Vec::new());
        put_frame(&mut frames, [9; 16], None, &[1, 2]);
        put_frame(&mut frames, STATISTICS, Some("Goals"), &[float(2.5), 2]);
        assert_eq!(read_statistics(&frames, &mut statistics), Ok(true));
        assert_eq!(statistics, [("Goals".to_owned(), 2.5, Aggregation::Sum)]);
        assert!(read_statistics(&frames[..frames.len() - 1], &mut statistics).is_err());
    }
}
