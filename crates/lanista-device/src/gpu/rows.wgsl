// Kernels that summarise or move rows. The order of additions depends only on the shape.

// Every `stride`th term of the sum over the middle axis of `[_, len, inner]`, for result `i`.
fn partial_sum(i: u32, x: u32, len: u32, inner: u32, first: u32, stride: u32) -> f32 {
    var total = 0.0;
    for (var k = first; k < len; k += stride) { total += memory[x + (i / inner * len + k) * inner + i % inner]; }
    return total;
}

var<workgroup> sums: array<f32, LANES>;

fn long_sum(i: u32, lane: u32, x: u32, len: u32, inner: u32) -> f32 {
    sums[lane] = partial_sum(i, x, len, inner, lane, LANES);
    for (var half = LANES / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half { sums[lane] += sums[lane + half]; }
    }
    return sums[lane];
}

fn argmax(row: u32, width: u32) -> u32 {
    var best = 0u;
    for (var k = 1u; k < width; k++) { best = select(best, k, memory[row + k] > memory[row + best]); }
    return best;
}

// A row's largest element, and the sum of the exponentials less that.
fn exponentials(row: u32, width: u32) -> vec2f {
    var found = vec2f(memory[row + argmax(row, width)], 0.0);
    for (var k = 0u; k < width; k++) { found.y += exp(memory[row + k] - found.x); }
    return found;
}

fn softmax(i: u32, out: u32, x: u32, width: u32) {
    let found = exponentials(x + i * width, width);
    for (var k = i * width; k < (i + 1u) * width; k++) { memory[out + k] = exp(memory[x + k] - found.x) / found.y; }
}

fn rebin(i: u32, out: u32, masses: u32, positions: u32, width: u32) {
    let row = i * width;
    for (var k = row; k < row + width; k++) { memory[out + k] = 0.0; }
    for (var k = row; k < row + width; k++) {
        let position = clamp(memory[positions + k], 0.0, f32(width - 1u));
        let below = u32(position);
        let above = memory[masses + k] * (position - f32(below));
        memory[out + row + below] += memory[masses + k] - above;
        memory[out + row + min(below + 1u, width - 1u)] += above;
    }
}

// A row's mean, and one over its deviation. The constant is `LAYER_NORM_EPSILON`.
fn standardizer(row: u32, width: u32) -> vec2<f32> {
    var total = 0.0;
    for (var k = row; k < row + width; k++) { total += memory[k]; }
    let mean = total / f32(width);
    var squares = 0.0;
    for (var k = row; k < row + width; k++) { squares += (memory[k] - mean) * (memory[k] - mean); }
    return vec2(mean, 1.0 / sqrt(squares / f32(width) + 1e-5));
}

fn layer_norm(i: u32, out: u32, x: u32, width: u32) {
    let found = standardizer(x + i * width, width);
    for (var k = i * width; k < (i + 1u) * width; k++) { memory[out + k] = (memory[x + k] - found.x) * found.y; }
}

fn layer_norm_gradient(i: u32, out: u32, x: u32, upstream: u32, width: u32) {
    let found = standardizer(x + i * width, width);
    var shift = 0.0;
    var stretch = 0.0;
    for (var k = i * width; k < (i + 1u) * width; k++) {
        shift += memory[upstream + k];
        stretch += memory[upstream + k] * (memory[x + k] - found.x) * found.y;
    }
    for (var k = i * width; k < (i + 1u) * width; k++) {
        let standardized = (memory[x + k] - found.x) * found.y;
        memory[out + k] = (memory[upstream + k] - (shift + standardized * stretch) / f32(width)) * found.y;
    }
}

fn categorical(i: u32, x: u32, noise: u32, width: u32) -> u32 {
    let found = exponentials(x + i * width, width);
    var left = memory[noise + i];
    for (var k = 0u; k < width; k++) {
        left -= exp(memory[x + i * width + k] - found.x) / found.y;
        if left < 0.0 { return k; }
    }
    return argmax(x + i * width, width);
}

fn gather(i: u32, x: u32, indices: u32, rows: u32, width: u32) -> f32 {
    return memory[x + row_index(memory[indices + i / width], rows) * width + i % width];
}

// A thread owns one column of every `parts`th result row, so no two add to one element.
fn scatter(i: u32, out: u32, x: u32, indices: u32, count: u32, rows: u32, width: u32, parts: u32) {
    for (var k = 0u; k < count; k++) {
        let row = row_index(memory[indices + k], rows);
        if row < rows && row % parts == i / width { memory[out + row * width + i % width] += memory[x + k * width + i % width]; }
    }
}
