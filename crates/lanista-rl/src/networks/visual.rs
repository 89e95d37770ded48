//! The five encoders of images.

use lanista_graph::{Conv, Init, Linear, Scope, Value, Window};

use super::settings::{Network, VisualEncoder};

const LEAK: f32 = 0.01;
const POOL: Window = Window { size: 3, stride: 2, padding: 0 };
/// A ResNet stage is one convolution, a pooling, and two blocks of two convolutions.
const STAGE_CONVS: usize = 5;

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

#[derive(Clone, Debug)]
pub(crate) struct Visual {
    residual: bool,
    convs: Vec<Conv>,
    dense: Linear,
}

impl Visual {
    /// Both sides must be at least [`VisualEncoder::minimum_side`].
    pub fn new(
        scope: &mut Scope<'_>,
        settings: &Network,
        [height, width, mut channels]: [usize; 3],
    ) -> Visual {
        let kind = settings.vis_encode_type;
        let residual = kind == VisualEncoder::Resnet;
        let mut convs = Vec::new();
        for (out, size, stride) in convolutions(kind) {
            let window = Window { size, stride, padding: residual.into() };
            let conv = Conv::new(&mut scope.at(format_args!("conv/{}", convs.len())), channels, out, window);
            convs.push(conv);
            channels = out;
        }
        let shrink =
            |side| shrinking(kind).iter().fold(side, |side, window| window.places(side).unwrap_or(0));
        let features = shrink(height) * shrink(width) * channels;
        let dense = Linear::new(&mut scope.at("dense"), features, settings.hidden_units, Init::He(1.41));
        Visual { residual, convs, dense }
    }

    pub fn forward<'g>(&self, images: Value<'g>) -> Value<'g> {
        let dense = |maps: Value<'g>| self.dense.forward(maps.transpose(&[0, 3, 1, 2]).flatten());
        if !self.residual {
            return dense(self.convs.iter().fold(images, |x, conv| conv.forward(x).leaky_relu(LEAK)))
                .leaky_relu(LEAK);
        }
        let block = |x: Value<'g>, pair: &[Conv]| x + pair[1].forward(pair[0].forward(x.swish()).swish());
        let stage = |x, convs: &[Conv]| {
            convs[1..].chunks(2).fold(convs[0].forward(x).max_pool(POOL.size, POOL.stride), block)
        };
        dense(self.convs.chunks(STAGE_CONVS).fold(images, stage).swish()).relu()
    }
}
