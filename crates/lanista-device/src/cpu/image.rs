//! Convolution and pooling over channels-last images.

use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;
use lanista_graph::{Buffer, LINE, Window};

use super::gemm::{Gemm, Matrix, Scattered, Start};
use super::math::{Floats, add, load};
use super::movement::{copy_rows, transpose};

/// Small images are taken several at a time, until they make about this many rows of a product.
const GROUP_PLACES: usize = 192;

/// A window over a batch of images.
#[derive(Clone, Copy)]
pub struct Geometry {
    window: Window,
    height: usize,
    width: usize,
    channels: usize,
}

impl Geometry {
    pub fn new(window: Window, [height, width, channels]: [usize; 3]) -> Geometry {
        Geometry { window, height, width, channels }
    }

    fn image_len(self) -> usize {
        self.height * self.width * self.channels
    }

    fn padded_row(self) -> usize {
        (self.width + 2 * self.window.padding) * self.channels
    }

    fn padded_len(self) -> usize {
        (self.height + 2 * self.window.padding) * self.padded_row()
    }

    /// Where an image's first element lies in its padded copy.
    fn inset(self) -> usize {
        self.window.padding * (self.padded_row() + self.channels)
    }

    /// The start of each place of the window in a padded image.
    fn places(self) -> impl Iterator<Item = usize> {
        let along =
            move |side| (0..self.window.places(side).unwrap_or(0)).map(move |i| i * self.window.stride);
        along(self.height)
            .flat_map(move |y| along(self.width).map(move |x| y * self.padded_row() + x * self.channels))
    }
}

/// The working space of image kernels.
pub struct Images {
    level: Level,
    places: Vec<usize>,
    patch: Vec<usize>,
    padded: Buffer,
    patches: Buffer,
    filter: Buffer,
    winners: Vec<u32>,
}

impl Images {
    pub fn new(level: Level) -> Images {
        Images {
            level,
            places: Vec::new(),
            patch: Vec::new(),
            padded: Buffer::default(),
            patches: Buffer::default(),
            filter: Buffer::default(),
            winners: Vec::new(),
        }
    }

    /// Fills the offset tables for a group of images. Returns the group's size and each image's places.
    fn prepare(&mut self, geometry: Geometry) -> (usize, usize) {
        self.places.clear();
        self.places.extend(geometry.places());
        let per_image = self.places.len();
        let group = GROUP_PLACES.div_ceil(per_image);
        for at in per_image..group * per_image {
            self.places.push(self.places[at - per_image] + geometry.padded_len());
        }
        let run = geometry.window.size * geometry.channels;
        self.patch.clear();
        for row in 0..geometry.window.size {
            self.patch.extend(row * geometry.padded_row()..row * geometry.padded_row() + run);
        }
        (group, per_image)
    }

    pub fn convolve(
        &mut self,
        gemm: &mut Gemm,
        geometry: Geometry,
        images: &[f32],
        filter: &[f32],
        start: Start<'_>,
        out: &mut [f32],
    ) {
        let (group, per_image) = self.prepare(geometry);
        let filter = Matrix::new(filter, self.patch.len(), filter.len() / self.patch.len());
        let groups = images.chunks(group * geometry.image_len());
        for (images, out) in groups.zip(out.chunks_mut(group * per_image * filter.columns)) {
            let data = pad(geometry, images, &mut self.padded);
            let patches =
                Scattered { data, rows: &self.places[..out.len() / filter.columns], depth: &self.patch };
            gemm.multiply_scattered(patches, filter, start, out);
        }
    }

    pub fn filter_gradient(
        &mut self,
        gemm: &mut Gemm,
        geometry: Geometry,
        images: &[f32],
        upstream: &[f32],
        out: &mut [f32],
    ) {
        let (group, per_image) = self.prepare(geometry);
        let filters = out.len() / self.patch.len();
        out.fill(0.0);
        for (images, upstream) in
            images.chunks(group * geometry.image_len()).zip(upstream.chunks(group * per_image * filters))
        {
            let upstream = Matrix::new(upstream, upstream.len() / filters, filters);
            let data = pad(geometry, images, &mut self.padded);
            let patches = Scattered { data, rows: &self.patch, depth: &self.places[..upstream.rows] };
            gemm.multiply_scattered(patches, upstream, Start::Result, out);
        }
    }

    pub fn image_gradient(
        &mut self,
        gemm: &mut Gemm,
        geometry: Geometry,
        upstream: &[f32],
        filter: &[f32],
        out: &mut [f32],
    ) {
        let (group, per_image) = self.prepare(geometry);
        let patch = self.patch.len();
        let filters = filter.len() / self.patch.len();
        self.filter.set_len(filter.len());
        // A convolution that keeps the image's size is undone by another, with each tap mirrored and transposed.
        if geometry.window.stride == 1 && geometry.window.size == 2 * geometry.window.padding + 1 {
            let mut mirrored = std::mem::take(&mut self.filter);
            let channels = geometry.channels;
            for (tap, mirror) in
                filter.chunks(channels * filters).zip(mirrored.rchunks_mut(channels * filters))
            {
                dispatch!(self.level, simd => transpose(simd, tap, filters, [channels, filters], mirror, channels));
            }
            self.convolve(
                gemm,
                Geometry { channels: filters, ..geometry },
                upstream,
                &mirrored,
                Start::Zero,
                out,
            );
            self.filter = mirrored;
            return;
        }
        dispatch!(self.level, simd => transpose(simd, filter, filters, [patch, filters], &mut self.filter, patch));
        let filter = Matrix::new(&self.filter, filters, patch);
        for (upstream, out) in
            upstream.chunks(group * per_image * filters).zip(out.chunks_mut(group * geometry.image_len()))
        {
            let upstream = Matrix::new(upstream, upstream.len() / filters, filters);
            self.patches.set_len(upstream.rows * patch);
            gemm.multiply(upstream, filter, Start::Zero, &mut self.patches);
            if geometry.window.padding == 0 {
                dispatch!(self.level, simd => add_patches(simd, geometry, &self.patches, &self.places, out));
                continue;
            }
            self.padded.set_len(out.len() / geometry.image_len() * geometry.padded_len());
            dispatch!(self.level, simd => add_patches(simd, geometry, &self.patches, &self.places, &mut self.padded));
            let row = geometry.width * geometry.channels;
            for (padded, image) in
                self.padded.chunks(geometry.padded_len()).zip(out.chunks_mut(geometry.image_len()))
            {
                copy_rows(&padded[geometry.inset()..], geometry.padded_row(), row, image, row);
            }
        }
    }

    /// Calls `visit` with each pooled element's position and the position of its window's largest element.
    pub fn for_each_maximum(
        &mut self,
        geometry: Geometry,
        images: &[f32],
        mut visit: impl FnMut(usize, usize),
    ) {
        let (_, per_image) = self.prepare(geometry);
        let pooled = per_image * geometry.channels;
        self.winners.resize(pooled + LINE, 0);
        for (index, image) in images.chunks_exact(geometry.image_len()).enumerate() {
            let places = &self.places[..per_image];
            let channels = geometry.channels;
            dispatch!(self.level, simd => find_maxima(simd, image, places, &self.patch, channels, &mut self.winners));
            for (at, &winner) in self.winners[..pooled].iter().enumerate() {
                visit(index * pooled + at, index * image.len() + winner as usize);
            }
        }
    }
}

fn pad<'a>(geometry: Geometry, images: &'a [f32], padded: &'a mut Buffer) -> &'a [f32] {
    if geometry.window.padding == 0 {
        return images;
    }
    padded.set_len(images.len() / geometry.image_len() * geometry.padded_len());
    padded.fill(0.0);
    let row = geometry.width * geometry.channels;
    for (image, padded) in images.chunks(geometry.image_len()).zip(padded.chunks_mut(geometry.padded_len())) {
        copy_rows(image, row, row, &mut padded[geometry.inset()..], geometry.padded_row());
    }
    padded
}

#[simd]
fn add_patches<S: Simd>(simd: S, geometry: Geometry, patches: &[f32], places: &[usize], images: &mut [f32]) {
    let size = geometry.window.size;
    let run = geometry.window.size * geometry.channels;
    images.fill(0.0);
    for (patch, place) in patches.chunks_exact(size * run).zip(places) {
        for row in 0..size {
            let target = &mut images[place + row * geometry.padded_row()..][..run];
            add(simd, target, &patch[row * run..][..run]);
        }
    }
}

/// The first largest element wins, as in PyTorch. Lanes past a pixel's channels are overwritten by the next pixel's.
#[simd]
fn find_maxima<S: Simd>(
    simd: S,
    image: &[f32],
    places: &[usize],
    patch: &[usize],
    channels: usize,
    winners: &mut [u32],
) {
    let lanes = S::u32s::from_fn(simd, |lane| lane as u32);
    for (pooled, &place) in places.iter().enumerate() {
        for channel in (0..channels).step_by(Floats::<S>::LEN) {
            let first = place + channel;
            let mut largest = load(simd, &image[first..]);
            let mut winner = lanes + first as u32;
            for tap in (channels..patch.len()).step_by(channels) {
                let at = lanes + (first + patch[tap]) as u32;
                let values = load(simd, &image[first + patch[tap]..]);
                let wins = values.simd_gt(largest);
                largest = wins.select(values, largest);
                winner = wins.select(at, winner);
            }
            winner.store_slice(&mut winners[pooled * channels + channel..][..Floats::<S>::LEN]);
        }
    }
}
