//! Turns Unity's image observations into channels-last pixels.

use std::io::Cursor;

use crate::ImageOrder;
use crate::proto::{Observation, PNG};

const PLANES_PER_PNG: usize = 3;

/// An image as it arrived, with the size that its sensor declares.
pub struct Image {
    pub observation: Observation,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    /// Whether the declared shape was read as height, width, channels.
    pub declared_channels_last: bool,
    pub order: ImageOrder,
}

pub enum Pixels {
    /// Each value times 255.
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

/// The floats of an observation that should have `count` of them.
pub fn floats(observation: &Observation, count: usize) -> Result<impl Iterator<Item = f32>, String> {
    let data = observation.floats.as_ref().map_or(&[][..], |floats| &floats.data);
    if data.len() != 4 * count {
        return Err(format!(
            "it declares {count} values but sent {}; make the sensor write what its ObservationSpec says",
            data.len() / 4
        ));
    }
    Ok(data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)))
}

/// What a custom sensor from before package 3.0 has to change.
pub const OLD_AXIS_ORDER: &str = "declares its shape in the old axis order (height, width, channels), but since \
    package 3.0 the order is (channels, height, width); in the sensor's code, call ObservationSpec.Visual(channels, \
    height, width), and index its ObservationWriter as [channel, y, x]";

impl Image {
    /// How many values have to be decompressed.
    pub fn compressed_values(&self) -> usize {
        if self.observation.compression == PNG { self.values() } else { 0 }
    }

    /// The pixels, or what is wrong with the sensor.
    pub fn decode(&self) -> Result<Pixels, String> {
        if self.observation.compression == PNG { self.decompress() } else { self.reorder() }
    }

    fn values(&self) -> usize {
        self.height * self.width * self.channels
    }

    fn reorder(&self) -> Result<Pixels, String> {
        let mut values = floats(&self.observation, self.values())?;
        if self.order == ImageOrder::ChannelsLast {
            return Ok(Pixels::Floats(values.collect()));
        }
        let mut pixels = vec![0.0; self.values()];
        for channel in 0..self.channels {
            for (pixel, value) in pixels[channel..].iter_mut().step_by(self.channels).zip(&mut values) {
                *pixel = value;
            }
        }
        Ok(Pixels::Floats(pixels))
    }

    fn decompress(&self) -> Result<Pixels, String> {
        let unusable = |cause| {
            format!(
                "its PNG data is unusable ({cause}); set the sensor's Compression to None if this persists"
            )
        };
        let files = split_pngs(&self.observation.compressed).map_err(unusable)?;
        let (width, height) = png_size(&mut png::Decoder::new(Cursor::new(files[0]))).map_err(unusable)?;
        if width != self.width || height != self.height {
            return Err(self.explain_size(width, height));
        }
        combine_pngs(&files, &self.observation.channel_mapping, [height, width, self.channels])
            .map_err(unusable)
    }

    /// Why a sound PNG of this size does not fit the declared shape.
    fn explain_size(&self, width: usize, height: usize) -> String {
        let found = format!("it sends a {width}x{height} image with the shape {:?}", self.observation.shape);
        // Stacking multiplies what the package takes for the channels.
        if !self.declared_channels_last && width == self.height && self.channels.is_multiple_of(height) {
            format!("{found}, so it {OLD_AXIS_ORDER}")
        } else if self.declared_channels_last && height == self.width && self.channels.is_multiple_of(width) {
            format!(
                "{found}, so it declares its shape as (channels, height, width), but before package 3.0 the \
                 order is (height, width, channels); call ObservationSpec.Visual(height, width, channels)"
            )
        } else {
            format!(
                "{found}, which means {}x{}; give the sensor's texture the size that its ObservationSpec declares",
                self.width, self.height
            )
        }
    }
}

/// The planes of all files form one list. Planes that `mapping` sends to the same channel are averaged.
fn combine_pngs(
    files: &[&[u8]],
    mapping: &[i32],
    [height, width, channels]: [usize; 3],
) -> Result<Pixels, String> {
    let planes = PLANES_PER_PNG * files.len();
    let targets: Vec<Option<usize>> = match (mapping, channels) {
        ([], 1) => (0..planes).map(|plane| (plane < PLANES_PER_PNG).then_some(0)).collect(),
        ([], _) => (0..planes.max(channels)).map(|plane| (plane < channels).then_some(plane)).collect(),
        _ => mapping.iter().map(|&channel| usize::try_from(channel).ok()).collect(),
    };
    if targets.len() < planes || targets.len() > planes && mapping.is_empty() {
        return Err(format!("{planes} planes do not match the {} expected", targets.len()));
    }
    // Before package 4.1.0, a stacked sensor sends a single black file for each frame it has not seen yet.
    // Those frames come first, so the planes that are missing are the leading ones, and are black too.
    let missing = targets.len() - planes;
    let mut shares = vec![0_u32; channels];
    for &channel in targets.iter().flatten() {
        let Some(share) = shares.get_mut(channel) else {
            return Err(format!("it is mapped to channel {channel} of {channels}"));
        };
        *share += 1;
    }
    if let Some(channel) = shares.iter().position(|&planes| planes == 0) {
        return Err(format!("none of its planes is mapped to channel {channel} of {channels}"));
    }
    if targets == [Some(0), Some(1), Some(2)] && channels == PLANES_PER_PNG {
        return decode_png(files[0], height, width).map(Pixels::Bytes);
    }
    if shares.iter().any(|&planes| planes > 256) || targets.len() > 8 * channels + 8 {
        return Err(format!("{} planes are too many for {channels} channels", targets.len()));
    }
    let mut sums = vec![0_u16; height * width * channels];
    for (file, targets) in files.iter().zip(targets[missing..].chunks(PLANES_PER_PNG)) {
        let rgb = decode_png(file, height, width)?;
        for (plane, &target) in targets.iter().enumerate() {
            let Some(channel) = target else { continue };
            for (sums, rgb) in sums.chunks_exact_mut(channels).zip(rgb.as_chunks::<PLANES_PER_PNG>().0) {
                sums[channel] += u16::from(rgb[plane]);
            }
        }
    }
    if shares.iter().all(|&planes| planes <= 1) {
        return Ok(Pixels::Bytes(sums.into_iter().map(|sum| sum as u8).collect()));
    }
    let means = sums
        .into_iter()
        .zip(shares.iter().cycle())
        .map(|(sum, &planes)| f32::from(sum) / planes as f32 / 255.0);
    Ok(Pixels::Floats(means.collect()))
}

/// The files stand back to back with no lengths, so each one's chunks are walked to its end.
fn split_pngs(mut data: &[u8]) -> Result<Vec<&[u8]>, String> {
    const SIGNATURE: usize = 8;
    const CHUNK_FRAME: usize = 12;
    let mut files = Vec::new();
    while files.is_empty() || !data.is_empty() {
        let mut end = SIGNATURE;
        loop {
            let &[a, b, c, d, ref kind @ ..] =
                data.get(end..).and_then(<[u8]>::first_chunk::<8>).ok_or("it is cut short")?;
            end = end.saturating_add(CHUNK_FRAME + u32::from_be_bytes([a, b, c, d]) as usize);
            if kind == b"IEND" {
                break;
            }
        }
        files.push(data.split_off(..end).ok_or("it is cut short")?);
    }
    Ok(files)
}

/// The width and the height.
fn png_size(decoder: &mut png::Decoder<Cursor<&[u8]>>) -> Result<(usize, usize), String> {
    let info = decoder.read_header_info().map_err(|error| error.to_string())?;
    Ok((info.width as usize, info.height as usize))
}

/// A file's pixels as 8-bit RGB.
fn decode_png(file: &[u8], height: usize, width: usize) -> Result<Vec<u8>, String> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let size = png_size(&mut decoder)?;
    if size != (width, height) {
        return Err(format!("it is {}x{}, not {width}x{height}", size.0, size.1));
    }
    let mut reader = decoder.read_info().map_err(|error| error.to_string())?;
    let samples = reader.output_color_type().0.samples();
    let mut pixels = vec![0; height * width * samples];
    reader.next_frame(&mut pixels).map_err(|error| error.to_string())?;
    Ok(match samples {
        PLANES_PER_PNG => pixels,
        4 => pixels.as_chunks().0.iter().flat_map(|&[r, g, b, _]| [r, g, b]).collect(),
        _ => pixels.chunks_exact(samples).flat_map(|gray| [gray[0]; PLANES_PER_PNG]).collect(),
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn png(width: usize, height: usize, rgb: &[u8]) -> Vec<u8> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header().unwrap().write_image_data(rgb).unwrap();
        file
    }

    pub fn compressed(data: Vec<u8>, mapping: &[i32], [height, width, channels]: [usize; 3]) -> Image {
        let observation = Observation {
            shape: vec![height as i32, width as i32, channels as i32],
            compression: PNG,
            compressed: data.into(),
            channel_mapping: mapping.to_vec(),
            ..Observation::default()
        };
        let order = ImageOrder::ChannelsLast;
        Image { observation, height, width, channels, declared_channels_last: true, order }
    }

    /// Each file is one row of two pixels. The result is in units of 1/255.
    fn values(files: &[[u8; 6]], mapping: &[i32], channels: usize) -> Result<Vec<f32>, String> {
        let data = files.iter().flat_map(|rgb| png(2, 1, rgb)).collect();
        Ok(match compressed(data, mapping, [1, 2, channels]).decode()? {
            Pixels::Bytes(bytes) => bytes.into_iter().map(f32::from).collect(),
            Pixels::Floats(floats) => floats.into_iter().map(|x| (x * 2550.0).round() / 10.0).collect(),
        })
    }

    #[test]
    fn planes_are_chained_dropped_and_averaged() {
        let first = [1, 2, 3, 4, 5, 7];
        let second = [10, 20, 30, 40, 50, 60];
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
        assert!(values(&[[0; 6]], &[], 5).unwrap_err().contains("3 planes do not match the 5 expected"));
        assert!(values(&[[0; 6]], &[0, 1, 7], 3).unwrap_err().contains("it is mapped to channel 7 of 3"));
        assert!(
            values(&[[0; 6]], &[0, 2, 2], 3)
                .unwrap_err()
                .contains("none of its planes is mapped to channel 1")
        );
        let file = png(2, 1, &[9; 6]);
        let too_small = compressed(file.clone(), &[], [2, 2, 3]).decode().err().unwrap();
        assert!(too_small.starts_with("it sends a 2x1 image with the shape [2, 2, 3], which means 2x2"));
        for len in 0..file.len() {
            assert!(compressed(file[..len].to_vec(), &[], [1, 2, 3]).decode().is_err());
        }
    }
}
