//! Turns Unity's image observations into channels-last pixels.

use std::io::Cursor;

use crate::proto::{Observation, PNG};
use crate::{Error, ImageOrder, fail};

const PLANES_PER_PNG: usize = 3;

pub enum Pixels {
    /// Each value times 255.
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

/// The floats of an observation that should have `count` of them.
pub fn floats(observation: &Observation, count: usize) -> Result<impl Iterator<Item = f32> + Clone, Error> {
    let data = observation.floats.as_ref().map_or(&[][..], |floats| &floats.data);
    if data.len() != 4 * count {
        fail!(
            "it declares {count} values but sent {}; make the sensor write what its ObservationSpec says",
            data.len() / 4
        );
    }
    Ok(data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)))
}

pub fn decode(
    observation: &Observation,
    [height, width, channels]: [usize; 3],
    order: ImageOrder,
) -> Result<Pixels, Error> {
    if observation.compression == PNG {
        return decode_pngs(&observation.compressed, &observation.channel_mapping, [height, width, channels])
            .map_err(|cause| Error(format!("its PNG data is unusable ({cause}); set the sensor's Compression to None if this persists")));
    }
    let mut values = floats(observation, height * width * channels)?;
    if order == ImageOrder::ChannelsLast {
        return Ok(Pixels::Floats(values.collect()));
    }
    let mut pixels = vec![0.0; height * width * channels];
    for channel in 0..channels {
        pixels[channel..]
            .iter_mut()
            .step_by(channels)
            .zip(&mut values)
            .for_each(|(pixel, value)| *pixel = value);
    }
    Ok(Pixels::Floats(pixels))
}

/// The planes of all files form one list. Planes that `mapping` sends to the same channel are averaged.
fn decode_pngs(
    data: &[u8],
    mapping: &[i32],
    [height, width, channels]: [usize; 3],
) -> Result<Pixels, String> {
    let files = split_pngs(data)?;
    let planes = PLANES_PER_PNG * files.len();
    let targets: Vec<Option<usize>> = match (mapping, channels) {
        ([], 1) => (0..planes).map(|plane| (plane < PLANES_PER_PNG).then_some(0)).collect(),
        ([], _) => (0..planes.max(channels)).map(|plane| (plane < channels).then_some(plane)).collect(),
        _ => mapping.iter().map(|&channel| usize::try_from(channel).ok()).collect(),
    };
    // Before package 4.1.0, a stacked sensor sends a single black file for each frame it has not seen yet.
    // Those frames come first, so the planes that are missing are the leading ones, and are black too.
    let Some(missing) =
        targets.len().checked_sub(planes).filter(|&missing| missing == 0 || !mapping.is_empty())
    else {
        return Err(format!("{planes} planes do not match the {} expected", targets.len()));
    };
    let mut shares = vec![0_u32; channels];
    for &channel in targets.iter().flatten() {
        *shares.get_mut(channel).ok_or(format!("it is mapped to channel {channel} of {channels}"))? += 1;
    }
    if targets == [Some(0), Some(1), Some(2)] && channels == PLANES_PER_PNG {
        return decode_png(files[0], height, width).map(Pixels::Bytes);
    }
    if shares.iter().any(|&planes| planes > 256) || targets.len() > 8 * channels + 8 {
        return Err(format!("{} planes are too many for {channels} channels", targets.len()));
    }
    let mut sums = vec![0_u16; height * width * channels];
    for (file, targets) in files.into_iter().zip(targets[missing..].chunks(PLANES_PER_PNG)) {
        let rgb = decode_png(file, height, width)?;
        for (plane, channel) in
            targets.iter().enumerate().filter_map(|(plane, channel)| Some((plane, (*channel)?)))
        {
            let pairs = sums.chunks_exact_mut(channels).zip(rgb.chunks_exact(PLANES_PER_PNG));
            pairs.for_each(|(sums, rgb)| sums[channel] += u16::from(rgb[plane]));
        }
    }
    if shares.iter().all(|&planes| planes <= 1) {
        return Ok(Pixels::Bytes(sums.into_iter().map(|sum| sum as u8).collect()));
    }
    let means = sums
        .into_iter()
        .zip(shares.iter().cycle())
        .map(|(sum, &planes)| f32::from(sum) / planes.max(1) as f32 / 255.0);
    Ok(Pixels::Floats(means.collect()))
}

/// The files stand back to back with no lengths, so each one's chunks are walked to its end.
fn split_pngs(mut data: &[u8]) -> Result<Vec<&[u8]>, String> {
    const SIGNATURE: usize = 8;
    const CHUNK_FRAME: usize = 12;
    let mut files = Vec::new();
    while files.is_empty() || !data.is_empty() {
        let (mut end, mut last) = (SIGNATURE, false);
        while !last {
            let &[a, b, c, d, ref kind @ ..] =
                data.get(end..).and_then(<[u8]>::first_chunk::<8>).ok_or("it is cut short")?;
            (end, last) = (
                end.saturating_add(CHUNK_FRAME + u32::from_be_bytes([a, b, c, d]) as usize),
                kind == b"IEND",
            );
        }
        files.push(data.split_off(..end).ok_or("it is cut short")?);
    }
    Ok(files)
}

/// As 8-bit RGB.
fn decode_png(file: &[u8], height: usize, width: usize) -> Result<Vec<u8>, String> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let size = decoder.read_header_info().map_err(|error| error.to_string())?.size();
    if size != (width as u32, height as u32) {
        return Err(format!("it is {}x{}, not {width}x{height}", size.0, size.1));
    }
    let mut reader = decoder.read_info().map_err(|error| error.to_string())?;
    let samples = reader.output_color_type().0.samples();
    let mut pixels = vec![0; height * width * samples];
    reader.next_frame(&mut pixels).map_err(|error| error.to_string())?;
    Ok(match samples {
        PLANES_PER_PNG => pixels,
        4 => pixels.chunks_exact(4).flat_map(|rgba| [rgba[0], rgba[1], rgba[2]]).collect(),
        _ => pixels.chunks_exact(samples).flat_map(|gray| [gray[0]; PLANES_PER_PNG]).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One row of two pixels.
    fn png(rgb: [u8; 6]) -> Vec<u8> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, 2, 1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header().unwrap().write_image_data(&rgb).unwrap();
        file
    }

    fn values(files: &[[u8; 6]], mapping: &[i32], channels: usize) -> Result<Vec<f32>, String> {
        Ok(
            match decode_pngs(
                &files.iter().flat_map(|&rgb| png(rgb)).collect::<Vec<u8>>(),
                mapping,
                [1, 2, channels],
            )? {
                Pixels::Bytes(bytes) => bytes.into_iter().map(f32::from).collect(),
                Pixels::Floats(floats) => floats.into_iter().map(|x| (x * 2550.0).round() / 10.0).collect(),
            },
        )
    }

    #[test]
    fn planes_are_chained_dropped_and_averaged() {
        let (first, second) = ([1, 2, 3, 4, 5, 7], [10, 20, 30, 40, 50, 60]);
        assert_eq!(values(&[first], &[], 3).unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0, 7.0]);
        assert_eq!(values(&[first], &[], 1).unwrap(), [2.0, 5.3]);
        assert_eq!(values(&[first, second], &[], 4).unwrap(), [1.0, 2.0, 3.0, 10.0, 4.0, 5.0, 7.0, 40.0]);
        assert_eq!(values(&[first, second], &[0, 0, 0, 1, 1, 1], 2).unwrap(), [2.0, 20.0, 5.3, 50.0]);
        assert_eq!(
            values(&[first, second], &[2, -1, -1, 0, 1, -1], 3).unwrap(),
            [10.0, 20.0, 1.0, 40.0, 50.0, 4.0]
        );
    }

    #[test]
    fn a_frame_not_yet_seen_is_black_in_all_its_channels() {
        let mapping = [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1];
        let stacked = values(&[[0; 6], [1, 2, 3, 0, 0, 0], [4, 0, 0, 0, 0, 0]], &mapping, 8).unwrap();
        assert_eq!(stacked[..8], [0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 4.0]);
    }

    #[test]
    fn damage_and_mismatches_are_named() {
        assert_eq!(values(&[[0; 6]], &[], 5).unwrap_err(), "3 planes do not match the 5 expected");
        assert_eq!(values(&[[0; 6]], &[0, 1, 7], 3).unwrap_err(), "it is mapped to channel 7 of 3");
        let file = png([9; 6]);
        assert_eq!(decode_pngs(&file, &[], [2, 2, 3]).err().unwrap(), "it is 2x1, not 2x2");
        assert!((0..file.len()).all(|len| decode_pngs(&file[..len], &[], [1, 2, 3]).is_err()));
    }
}
