//! Turns a plan's steps into kernels, and notes the memory that they need.

use lanista_graph::{Dim, Distribution, Op, Reduction, Shape, Window};

use super::kernel::{Argument, Kernel, Region};
use crate::plan::{Operand, Place, Plan, Step};

const ROWS: &str = include_str!("rows.wgsl");
const PRODUCT: &str = include_str!("product.wgsl");
const ATTENTION: &str = include_str!("attention.wgsl");
const LSTM: &str = include_str!("lstm.wgsl");
const GEOMETRY: &str = "Geometry(#, #, #, #, #, #, #, #)";
const SCRATCH: Argument = Argument::Start(Region::Scratch);
/// As in `product.wgsl`.
const TILE: usize = 64;
/// A product with a long sum and few tiles is split until it has about this many workgroups.
const BUSY_GROUPS: usize = 64;
/// A sum of more terms than this takes a workgroup rather than a thread.
const SHORT_SUM: usize = 128;
const SCATTER_PARTS: usize = 16;

/// Random numbers are drawn on the CPU, so that every device sees the same.
pub struct Noise {
    pub distribution: Distribution,
    pub stream: usize,
    pub shape: Shape,
}

#[derive(Default)]
pub struct Lowered {
    pub kernels: Vec<Kernel>,
    /// The all-reduces, each with the position of the kernel that it precedes.
    pub exchanges: Vec<(usize, Vec<(Operand, Place)>)>,
    pub noises: Vec<Noise>,
    /// Regions whose size follows the extents. Each must hold the most that is listed for it.
    pub needs: Vec<(Region, Dim)>,
}

fn count(dims: &[Dim]) -> Dim {
    Dim::product(dims)
}

fn last(shape: &Shape) -> Dim {
    shape[shape.len() - 1]
}

fn leading(shape: &Shape) -> Dim {
    count(&shape[..shape.len() - 1])
}

fn geometry(window: Window, images: &Shape) -> [Argument; 8] {
    let [height, width, channels] = [1, 2, 3].map(|axis| images[axis].factor);
    let [down, across] = [height, width].map(|side| window.places(side).unwrap_or(0));
    [height, width, channels, window.size, window.stride, window.padding, down, across].map(Argument::from)
}

impl Lowered {
    pub fn new(plan: &Plan) -> Lowered {
        let mut this = Lowered::default();
        for (position, (_, shape)) in plan.inputs.iter().enumerate() {
            this.need(Place::Input(position), shape.count());
        }
        for step in &plan.steps {
            match step {
                Step::Fused(fused) => {
                    for &(_, place) in &fused.stores {
                        this.need(place, fused.count);
                    }
                    this.kernels.push(Kernel::fused(fused));
                }
                Step::Kernel { op, operands, result, .. } => {
                    this.need(result.place, result.shape.count());
                    this.operation(op, operands, result);
                }
                Step::AllReduce(pairs) => {
                    for (source, result) in pairs.iter() {
                        this.need(*result, source.shape.count());
                    }
                    this.exchanges.push((this.kernels.len(), pairs.clone()));
                }
            }
        }
        let total = |kernel: Kernel, (position, output): (usize, &Operand)| {
            let arguments = [
                output.shape.count().into(),
                Argument::Start(Region::Totals),
                position.into(),
                output.place.into(),
            ];
            kernel.then("if # > 0u { memory[# + #] += memory[#]; }\n", &arguments)
        };
        this.kernels.push(plan.outputs.iter().enumerate().fold(Kernel::threads(Dim::ONE), total));
        this
    }

    fn need(&mut self, place: Place, count: Dim) {
        if !matches!(place, Place::Param(_)) {
            self.needs.push((Region::Place(place), count));
        }
    }

    fn operation(&mut self, op: &Op, operands: &[Operand], result: &Operand) {
        let shape = &result.shape;
        let out = Argument::from(result.place);
        let x = |at: usize| Argument::from(operands[at].place);
        let shape_of = |at: usize| &operands[at].shape;
        let each_element = || Kernel::threads(shape.count()).then("memory[# + i] = ", &[out]);
        let zeros = || each_element().then("0.0;", &[]);
        // The elements of `part`, as they lie from `start` on along an axis of `whole`.
        let within = |kernel: Kernel, place: Place, whole: &Shape, part: &Shape, axis: usize, start: Dim| {
            let arguments = [place.into(), start.into(), count(&whole[axis + 1..]).into()];
            let [len, stride] = [part, whole].map(|shape| count(&shape[axis..]).into());
            kernel.then(
                "memory[# + # * # + i / # * # + i % #]",
                &[&arguments[..], &[len, stride, len]].concat(),
            )
        };
        let placed = |at: usize, axis: usize, start: Dim| {
            let kernel = Kernel::threads(shape_of(at).count());
            within(kernel, result.place, shape, shape_of(at), axis, start).then(" = memory[# + i];", &[x(at)])
        };
        let kernel = match *op {
            Op::Size(dim) => each_element().then("f32(#);", &[dim.into()]),
            Op::Noise { distribution, stream } => {
                self.noises.push(Noise { distribution, stream, shape: shape.clone() });
                self.needs.push((Region::Noise(stream), shape.count()));
                each_element().then("memory[# + i];", &[Argument::Start(Region::Noise(stream))])
            }

            Op::Transpose(ref order) => {
                let axes: Vec<_> =
                    order.iter().map(|&axis| (shape_of(0)[axis], count(&shape_of(0)[axis + 1..]))).collect();
                each_element().element(x(0), &axes).then(";", &[])
            }
            Op::Slice { axis, start } => {
                within(each_element(), operands[0].place, shape_of(0), shape, axis, start.into())
                    .then(";", &[])
            }
            Op::Pad { axis, start } => {
                self.kernels.push(zeros());
                placed(0, axis, start.into())
            }
            Op::Concat { axis } => {
                let mut start = Dim { factor: 0, ..shape[axis] };
                for (at, part) in operands.iter().enumerate() {
                    self.kernels.push(placed(at, axis, start));
                    start.factor += part.shape[axis].factor;
                }
                return;
            }
            Op::Gather => {
                let arguments = [x(0), x(1), shape_of(0)[0].into(), count(&shape_of(0)[1..]).into()];
                each_element().using(ROWS).then("gather(i, #, #, #, #);", &arguments)
            }
            Op::Scatter => {
                self.kernels.push(zeros());
                let width = count(&shape[1..]);
                let indices = shape_of(1).count();
                let arguments =
                    [out, x(0), x(1), indices.into(), shape[0].into(), width.into(), SCATTER_PARTS.into()];
                Kernel::threads(count(&[width, SCATTER_PARTS.into()]))
                    .using(ROWS)
                    .then("scatter(i, #, #, #, #, #, #, #);", &arguments)
            }

            Op::Reduce { kind, axis } => {
                let [_, len, inner] = shape_of(0).around(axis);
                sum(result, x(0), len, inner, if kind == Reduction::Mean { len } else { Dim::ONE })
            }
            Op::Softmax => Kernel::threads(leading(shape))
                .using(ROWS)
                .then("softmax(i, #, #, #);", &[out, x(0), last(shape).into()]),
            Op::ArgMax => {
                let width = last(shape_of(0)).into();
                each_element().using(ROWS).then("f32(argmax(# + i * #, #));", &[x(0), width, width])
            }
            Op::Categorical => each_element()
                .using(ROWS)
                .then("f32(categorical(i, #, #, #));", &[x(0), x(1), last(shape_of(0)).into()]),
            Op::Rebin => Kernel::threads(leading(shape))
                .using(ROWS)
                .then("rebin(i, #, #, #, #);", &[out, x(0), x(1), last(shape).into()]),
            Op::LayerNorm => Kernel::threads(leading(shape))
                .using(ROWS)
                .then("layer_norm(i, #, #, #);", &[out, x(0), last(shape).into()]),
            Op::LayerNormGrad => Kernel::threads(leading(shape))
                .using(ROWS)
                .then("layer_norm_gradient(i, #, #, #, #);", &[out, x(0), x(1), last(shape).into()]),

            Op::MatMul { .. } | Op::Conv(_) | Op::ConvImageGrad(_) | Op::ConvFilterGrad(_) => {
                self.product(op, operands, result)
            }
            Op::MaxPool(window) | Op::MaxUnpool(window) => {
                let call =
                    if let Op::MaxPool(_) = op { "max_pool(i, #, #, " } else { "max_unpool(i, #, #, " };
                each_element()
                    .using(PRODUCT)
                    .then(call, &[x(0), x(1)])
                    .then(GEOMETRY, &geometry(window, shape_of(0)))
                    .then(");", &[])
            }

            Op::Attention { heads, scale } | Op::AttentionGrad { heads, scale } => {
                let rows = shape[0];
                let size = last(shape_of(0)).factor / heads;
                let given = [
                    x(0),
                    x(1),
                    x(2),
                    x(3),
                    SCRATCH,
                    rows.into(),
                    heads.into(),
                    size.into(),
                    Argument::Number(scale),
                ];
                let each_part = || {
                    Kernel::threads(count(&[rows, heads.into()]))
                        .using(ATTENTION)
                        .then("let a = Attention(#, #, #, #, #, #, #, #, #);", &given)
                };
                self.needs.push((Region::Scratch, count(&[rows, (2 * heads).into()])));
                self.kernels.push(zeros());
                if let Op::Attention { .. } = op {
                    each_part().then("attend(i, a, #);", &[out])
                } else {
                    self.kernels.push(each_part().then("note_slope(i, a, #);", &[x(4)]));
                    each_part().then("gradients(i, a, #, #);", &[x(4), out])
                }
            }

            Op::Lstm | Op::LstmGrad => {
                let rows = leading(shape);
                let size = shape_of(1)[0];
                let given = [x(0), x(1), x(2), x(3), out, rows.into(), size.into()];
                let each_row = Kernel::groups(move |extents| rows.resolve(extents))
                    .using(LSTM)
                    .then("let l = Lstm(#, #, #, #, #, #, #);", &given);
                if *op == Op::Lstm {
                    each_row.then("forward(i, lane, l, #);", &[leading(shape_of(2)).into()])
                } else {
                    self.needs.push((Region::Scratch, count(&[rows, size])));
                    each_row.then("backward(i, lane, l, #, #);", &[x(4), SCRATCH])
                }
            }
            Op::LstmPrevious => {
                let arguments = [x(0), x(1), x(2), leading(shape_of(1)).into(), last(shape).into()];
                each_element().using(LSTM).then("previous(i, #, #, #, #, #);", &arguments)
            }

            Op::Input(_)
            | Op::Param(_)
            | Op::Constant(_)
            | Op::Scalar(_)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Broadcast
            | Op::AllReduce
            | Op::Reshape
            | Op::Detach
            | Op::Composite(_)
            | Op::LstmStepOutput
            | Op::LstmStepMemory => {
                unreachable!("a plan makes no kernel step of these")
            }
        };
        self.kernels.push(kernel);
    }

    fn product(&mut self, op: &Op, operands: &[Operand], result: &Operand) -> Kernel {
        let a = &operands[0].shape;
        let b = &operands[1].shape;
        let shape = &result.shape;
        let [zero, one] = [0, 1].map(Dim::from);
        let columns = last(shape);
        let (kind, batches, rows, depth, left, right, geometry) = match *op {
            Op::MatMul { transpose_a, transpose_b } => {
                // When the right operand is shared, the whole batch is one tall matrix.
                let batch_axes = if b.len() == 2 && !transpose_a { 0 } else { a.len() - 2 };
                let rows = count(&shape[batch_axes..shape.len() - 1]);
                let depth = a[a.len() - 1 - usize::from(transpose_a)];
                let strides = |of: &Shape, by_rows: bool| {
                    let batch = if of.len() == 2 { zero } else { count(&of[of.len() - 2..]) };
                    if by_rows { [last(of), one, batch] } else { [one, last(of), batch] }
                };
                (
                    "MATRICES",
                    count(&shape[..batch_axes]),
                    rows,
                    depth,
                    strides(a, !transpose_a),
                    strides(b, transpose_b),
                    [0.into(); 8],
                )
            }
            Op::Conv(window) => (
                "CONVOLUTION",
                one,
                leading(shape),
                leading(b),
                [zero, one, zero],
                [one, columns, zero],
                geometry(window, a),
            ),
            Op::ConvFilterGrad(window) => (
                "FILTER_GRADIENT",
                one,
                leading(shape),
                leading(b),
                [zero; 3],
                [one, columns, zero],
                geometry(window, a),
            ),
            Op::ConvImageGrad(window) => {
                let depth = count(&[b[0], b[1], b[3]]);
                let by_filter = [b[3], one, zero];
                ("IMAGE_GRADIENT", one, leading(shape), depth, by_filter, by_filter, geometry(window, shape))
            }
            _ => unreachable!("only these are products"),
        };
        let tiles = move |extents: &[usize]| {
            batches.resolve(extents)
                * rows.resolve(extents).div_ceil(TILE)
                * columns.resolve(extents).div_ceil(TILE)
        };
        let is_weights_gradient =
            depth.extent.is_some() && shape.count().extent.is_none() && batches == one && operands.len() == 2;
        let splits = if is_weights_gradient { (BUSY_GROUPS / tiles(&[]).max(1)).clamp(1, 16) } else { 1 };
        let out = if splits > 1 { SCRATCH } else { result.place.into() };
        let bias = operands.get(2).map_or(0.into(), |bias| bias.place.into());
        let mut kernel = Kernel::groups(move |extents| splits * tiles(extents)).using(PRODUCT).then(
            &format!("product(i, lane, {kind}, Product(#, #, #, #, #, #"),
            &[out, bias, rows.into(), columns.into(), depth.into(), splits.into()],
        );
        for (place, [outer, inner, batch]) in [(operands[0].place, left), (operands[1].place, right)] {
            kernel = kernel
                .then(", Matrix(#, #, #, #)", &[place.into(), outer.into(), inner.into(), batch.into()]);
        }
        kernel = kernel.then(&format!("), {GEOMETRY});"), &geometry);
        if splits == 1 {
            return kernel;
        }
        self.needs.push((Region::Scratch, count(&[shape.count(), splits.into()])));
        self.kernels.push(kernel);
        sum(result, SCRATCH, splits.into(), shape.count(), one)
    }
}

/// Sums the middle axis of `[_, len, inner]`, and divides.
fn sum(result: &Operand, x: Argument, len: Dim, inner: Dim, divisor: Dim) -> Kernel {
    let results = result.shape.count();
    let given = [x, len.into(), inner.into()];
    let kernel = if len.fixed().is_some_and(|len| len <= SHORT_SUM) {
        Kernel::threads(results).then("let total = partial_sum(i, #, #, #, 0u, 1u);", &given)
    } else {
        Kernel::groups(move |extents| results.resolve(extents))
            .then("let total = long_sum(i, lane, #, #, #); if lane > 0u { return; }", &given)
    };
    kernel
        .using(ROWS)
        .then("memory[# + i] = total / f32(max(#, 1u));", &[result.place.into(), divisor.into()])
}
