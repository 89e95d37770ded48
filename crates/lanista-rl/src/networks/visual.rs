//! The five encoders of images.

use lanista_graph::{Conv, Init, Linear, Scope, Value, Window};

use super::layout::{Architecture, Blueprint};
use super::settings::VisualEncoder;

const LEAK: f32 = 0.01;
const POOL: Window = Window { size: 3, stride: 2, padding: 0 };
/// A ResNet stage is one convolution, a pooling, and two blocks of two convolutions.
const STAGE_CONVS: usize = 5;
const COMPACT_CHANNELS: usize = 16;
const BOARD_CELLS: usize = 12 * 12;

/// Each convolution's channels, size and stride.
fn convolutions(kind: VisualEncoder) -> Vec<(usize, usize, usize)> {
    match kind {
        VisualEncoder::Simple => vec![(16, 8, 4), (32, 4, 2)],
        VisualEncoder::NatureCnn => vec![(32, 8, 4), (64, 4, 2), (64, 3, 1)],
        VisualEncoder::Match3 => vec![(35, 3, 1), (144, 3, 1)],
        VisualEncoder::Resnet => {
            [16, 32, 32].iter().flat_map(|&channels| [(channels, 3, 1); STAGE_CONVS]).collect()
        }
        VisualEncoder::FullyConnected => Vec::new(),
    }
}

/// The windows that shrink an image, in order.
fn shrinking(kind: VisualEncoder) -> Vec<Window> {
    match kind {
        VisualEncoder::Resnet => vec![POOL; 3],
        _ => convolutions(kind)
            .into_iter()
            .map(|(_, size, stride)| Window { size, stride, padding: 0 })
            .collect(),
    }
}

impl VisualEncoder {
    /// The smallest width and height that it can take.
    pub fn minimum_side(self) -> usize {
        shrinking(self).iter().rev().fold(1, |side, window| (side - 1) * window.stride + window.size)
    }
}

/// Narrow convolutions that halve an image until it is the size of a board, and then one that looks at neighbours.
fn compact_convolutions(height: usize, width: usize) -> Vec<(usize, usize, usize)> {
    let mut convolutions = Vec::new();
    let mut sides = [height.min(width), height.max(width)];
    while sides[0] >= 4 && sides[0] * sides[1] > BOARD_CELLS {
        convolutions.push((COMPACT_CHANNELS, 4, 2));
        sides = sides.map(|side| side / 2 - 1);
    }
    convolutions.push((COMPACT_CHANNELS, sides[0].min(3), 1));
    convolutions
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stack {
    Plain,
    Residual,
    Normalized,
}

#[derive(Clone, Debug)]
pub(crate) struct Visual {
    stack: Stack,
    convs: Vec<Conv>,
    dense: Linear,
}

impl Visual {
    /// Both sides must be at least [`VisualEncoder::minimum_side`].
    pub fn new(
        scope: &mut Scope<'_>,
        blueprint: Blueprint<'_>,
        [height, width, mut channels]: [usize; 3],
    ) -> Visual {
        let settings = blueprint.settings;
        let kind = settings.vis_encode_type;
        let (stack, layers) = match (blueprint.architecture, kind) {
            (Architecture::Normalized, _) => (Stack::Normalized, compact_convolutions(height, width)),
            (_, VisualEncoder::Resnet) => (Stack::Residual, convolutions(kind)),
            _ => (Stack::Plain, convolutions(kind)),
        };
        let mut convs = Vec::new();
        for (out, size, stride) in layers {
            let window = Window { size, stride, padding: (stack == Stack::Residual).into() };
            let conv = Conv::new(&mut scope.at(format_args!("conv/{}", convs.len())), channels, out, window);
            convs.push(conv);
            channels = out;
        }
        let windows = match stack {
            Stack::Residual => shrinking(kind),
            _ => convs.iter().map(|conv| conv.window).collect(),
        };
        let shrink = |side| windows.iter().fold(side, |side, window| window.places(side).unwrap_or(0));
        let features = shrink(height) * shrink(width) * channels;
        let dense = Linear::new(&mut scope.at("dense"), features, settings.hidden_units, Init::He(1.41));
        Visual { stack, convs, dense }
    }

    /// `scale` is each channel's mean and deviation, if the images are standardised.
    pub fn forward<'g>(&self, images: Value<'g>, scale: Option<[Value<'g>; 2]>) -> Value<'g> {
        let dense = |maps: Value<'g>| self.dense.forward(maps.transpose(&[0, 3, 1, 2]).flatten());
        let plain = || {
            let layer = |x, (depth, conv): (usize, &Conv)| match scale {
                Some(scale) if depth == 0 => convolve_standardized(conv, x, scale).leaky_relu(LEAK),
                _ => conv.forward(x).leaky_relu(LEAK),
            };
            dense(self.convs.iter().enumerate().fold(images, layer))
        };
        let block = |x: Value<'g>, pair: &[Conv]| x + pair[1].forward(pair[0].forward(x.swish()).swish());
        let stage = |x, convs: &[Conv]| {
            convs[1..].chunks(2).fold(convs[0].forward(x).max_pool(POOL.size, POOL.stride), block)
        };
        match self.stack {
            Stack::Plain => plain().leaky_relu(LEAK),
            Stack::Residual => dense(self.convs.chunks(STAGE_CONVS).fold(images, stage).swish()).relu(),
            Stack::Normalized => plain().fused_layer_norm().relu(),
        }
    }
}

/// Folds the standardising into an unpadded filter. That spares a pass over the images, and leaves Unity a plain `Conv`.
fn convolve_standardized<'g>(conv: &Conv, images: Value<'g>, scale: [Value<'g>; 2]) -> Value<'g> {
    let [weight, bias] = [&conv.weight, &conv.bias].map(|param| images.graph().param(param));
    let [mean, deviation] = scale.map(|of_channels| of_channels.reshape([images.width(), 1]));
    let filter = weight / deviation;
    let taps = conv.window.size.pow(2) * images.width();
    let shift = (filter * mean).reshape([taps, bias.width()]).sum(0).reshape(bias.shape());
    images.conv(filter, Some(bias - shift), conv.window)
}
