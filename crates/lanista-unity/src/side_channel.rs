//! The side channels: engine settings and environment parameters to Unity, statistics from it.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};
use lanista_rl::env::Sampler;
use lanista_rl::statistics::Aggregation;

use crate::{Error, fail};

const ENGINE: [u8; 16] = guid(0xe951342c_4f7e_11ea_b238_784f4387d1f7);
const PARAMETERS: [u8; 16] = guid(0x534c891e_810f_11ea_a9d0_822485860400);
const STATISTICS: [u8; 16] = guid(0xa1d8f7b7_cec8_50f9_b78b_d3e165a78520);
const MAX_TAG_LEN: usize = 1024;

/// A channel's id as it travels, which is in .NET's byte order: the first three groups are little-endian.
const fn guid(id: u128) -> [u8; 16] {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = id.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}

/// A channel's id as the game's code spells it.
fn guid_text(sent: [u8; 16]) -> String {
    // Swapping the bytes a second time puts them back.
    let hex = format!("{:032x}", u128::from_be_bytes(guid(u128::from_be_bytes(sent))));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// How the game runs while it trains. The defaults are the Python trainer's.
#[derive(Clone, Copy, Debug)]
pub struct EngineSettings {
    /// The window's width, in pixels.
    pub width: i32,
    /// The window's height, in pixels.
    pub height: i32,
    /// A level of the project's Quality settings.
    pub quality_level: i32,
    /// `Time.timeScale`.
    pub time_scale: f32,
    /// `Application.targetFrameRate`. -1 is no limit.
    pub target_frame_rate: i32,
    /// `Time.captureFramerate`.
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
    for &word in words {
        out.put_i32_le(word);
    }
}

/// A float as the four bytes that it travels in.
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
    for words in frames {
        put_frame(out, ENGINE, None, words);
    }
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

/// What the game has sent.
#[derive(Default)]
pub struct Received {
    pub statistics: Vec<(String, f32, Aggregation)>,
    /// The ids of the game's own channels.
    pub unknown_channels: BTreeSet<String>,
}

pub fn read(mut frames: &[u8]) -> Result<Received, Error> {
    let mut received = Received::default();
    while !frames.is_empty() {
        let Some((channel, payload)) = take_frame(&mut frames) else {
            fail!(Protocol, "a side channel message is cut short");
        };
        if channel != STATISTICS {
            received.unknown_channels.insert(guid_text(channel));
            continue;
        }
        let Some(statistic) = statistic(payload) else { fail!(Protocol, "a statistic is cut short") };
        received.statistics.push(statistic);
    }
    Ok(received)
}

fn take_frame<'b>(frames: &mut &'b [u8]) -> Option<([u8; 16], &'b [u8])> {
    let channel = frames.split_off(..16)?.try_into().ok()?;
    Some((channel, take_counted(frames)?))
}

/// Takes a length, and then that many bytes.
fn take_counted<'b>(bytes: &mut &'b [u8]) -> Option<&'b [u8]> {
    let len = bytes.try_get_u32_le().ok()?;
    bytes.split_off(..len as usize)
}

fn statistic(mut payload: &[u8]) -> Option<(String, f32, Aggregation)> {
    let tag = take_counted(&mut payload)?;
    let value = payload.try_get_f32_le().ok()?;
    let aggregation = match payload.try_get_u32_le() {
        Ok(1) => Aggregation::MostRecent,
        Ok(2) => Aggregation::Sum,
        Ok(3) => Aggregation::Histogram,
        _ => Aggregation::Average,
    };
    Some((String::from_utf8_lossy(&tag[..tag.len().min(MAX_TAG_LEN)]).into_owned(), value, aggregation))
}

#[cfg(test)]
mod tests {
    use lanista_rl::env::MultiRange;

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
        let mut frames = Vec::new();
        put_frame(&mut frames, guid(0x621f0a70_4f87_11ea_a6bf_784f4387d1f7), None, &[1, 2]);
        put_frame(&mut frames, STATISTICS, Some("Goals"), &[float(2.5), 2]);
        let received = read(&frames).unwrap();
        assert_eq!(Vec::from_iter(received.unknown_channels), ["621f0a70-4f87-11ea-a6bf-784f4387d1f7"]);
        assert_eq!(received.statistics, [("Goals".to_owned(), 2.5, Aggregation::Sum)]);
        assert!(read(&frames[..frames.len() - 1]).is_err());
    }
}
