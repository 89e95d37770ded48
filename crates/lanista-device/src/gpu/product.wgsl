// One tiled matrix product, which convolutions share by reading their operands as matrices, and pooling.

const MATRICES = 0u;
const CONVOLUTION = 1u;
const FILTER_GRADIENT = 2u;
const IMAGE_GRADIENT = 3u;

// A workgroup makes a square of the result, with four by four elements to a lane.
const TILE = 64u;
const SLAB = 16u;

// `outer` is the stride along the result's axis, and `inner` along the summed one.
struct Matrix { start: u32, outer: u32, inner: u32, batch: u32 }
// With `splits`, each part of the sum gets a result of its own. A `bias` of zero is none.
struct Product { out: u32, bias: u32, rows: u32, columns: u32, depth: u32, splits: u32, left: Matrix, right: Matrix }
// A window over images, and how many places it takes down and across.
struct Geometry { height: u32, width: u32, channels: u32, size: u32, stride: u32, padding: u32, down: u32, across: u32 }

// Where one element of the window at a place lies among the images, or -1 in the padding.
fn tapped(g: Geometry, place: u32, tap: u32) -> i32 {
    let y = place / g.across % g.down * g.stride + tap / g.channels / g.size - g.padding;
    let x = place % g.across * g.stride + tap / g.channels % g.size - g.padding;
    let at = ((place / (g.across * g.down) * g.height + y) * g.width + x) * g.channels + tap % g.channels;
    return select(-1, i32(at), y < g.height && x < g.width);
}

// The place whose window has a pixel at a position, or -1.
fn covering(g: Geometry, pixel: u32, position: u32) -> i32 {
    let y = pixel / g.width % g.height + g.padding - position / g.size;
    let x = pixel % g.width + g.padding - position % g.size;
    let place = (pixel / (g.width * g.height) * g.down + y / g.stride) * g.across + x / g.stride;
    return select(-1, i32(place), y % g.stride == 0u && x % g.stride == 0u && y / g.stride < g.down && x / g.stride < g.across);
}

fn left_element(kind: u32, p: Product, g: Geometry, batch: u32, row: u32, k: u32) -> f32 {
    var at = i32(batch * p.left.batch + row * p.left.outer + k * p.left.inner);
    if kind == CONVOLUTION { at = tapped(g, row, k); }
    if kind == FILTER_GRADIENT { at = tapped(g, k, row); }
    if kind == IMAGE_GRADIENT { at = covering(g, row, k / p.left.outer) * i32(p.left.outer) + i32(k % p.left.outer); }
    if at < 0 { return 0.0; }
    return memory[p.left.start + u32(at)];
}

fn right_element(kind: u32, p: Product, batch: u32, column: u32, k: u32) -> f32 {
    if kind == IMAGE_GRADIENT {
        return memory[p.right.start + (k / p.right.outer * p.columns + column) * p.right.outer + k % p.right.outer];
    }
    return memory[p.right.start + batch * p.right.batch + column * p.right.outer + k * p.right.inner];
}

// Which element of a slab to load, as (outer, inner), so that neighbouring lanes read neighbouring memory.
fn to_load(matrix: Matrix, at: u32) -> vec2u {
    return select(vec2u(at % TILE, at / TILE), vec2u(at / SLAB, at % SLAB), matrix.inner == 1u);
}

var<workgroup> lefts: array<array<f32, TILE + 1u>, SLAB>;
var<workgroup> rights: array<array<f32, TILE + 1u>, SLAB>;

fn product(group: u32, lane: u32, kind: u32, p: Product, g: Geometry) {
    let tiles = (vec2u(p.rows, p.columns) + TILE - 1u) / TILE;
    let corner = vec2u(group / tiles.y % tiles.x, group % tiles.y) * TILE;
    let layer = group / (tiles.x * tiles.y);
    let share = (p.depth + p.splits - 1u) / p.splits;
    let end = min(p.depth, (layer % p.splits + 1u) * share);
    let own = vec2u(lane / 16u, lane % 16u);
    var totals = mat4x4f();
    for (var first = layer % p.splits * share; first < end; first += SLAB) {
        for (var at = lane; at < TILE * SLAB; at += LANES) {
            let a = to_load(p.left, at);
            let b = to_load(p.right, at);
            var pair = vec2f();
            if corner.x + a.x < p.rows && first + a.y < end { pair.x = left_element(kind, p, g, layer / p.splits, corner.x + a.x, first + a.y); }
            if corner.y + b.x < p.columns && first + b.y < end { pair.y = right_element(kind, p, layer / p.splits, corner.y + b.x, first + b.y); }
            lefts[a.y][a.x] = pair.x;
            rights[b.y][b.x] = pair.y;
        }
        workgroupBarrier();
        for (var k = 0u; k < SLAB; k++) {
            let b = vec4f(rights[k][own.y], rights[k][own.y + 16u], rights[k][own.y + 32u], rights[k][own.y + 48u]);
            totals += mat4x4f(lefts[k][own.x] * b, lefts[k][own.x + 16u] * b, lefts[k][own.x + 32u] * b, lefts[k][own.x + 48u] * b);
        }
        workgroupBarrier();
    }
    for (var at = 0u; at < 16u; at++) {
        let cell = corner + own + 16u * vec2u(at / 4u, at % 4u);
        if cell.x < p.rows && cell.y < p.columns {
            memory[p.out + (layer * p.rows + cell.x) * p.columns + cell.y] = totals[at / 4u][at % 4u] + select(0.0, memory[p.bias + cell.y], p.bias > 0u);
        }
    }
}

// The first largest element of a window wins, as in PyTorch.
fn winner(g: Geometry, images: u32, place: u32, channel: u32) -> u32 {
    var best = u32(tapped(g, place, channel));
    for (var position = 1u; position < g.size * g.size; position++) {
        let at = u32(tapped(g, place, position * g.channels + channel));
        best = select(best, at, memory[images + at] > memory[images + best]);
    }
    return best;
}

fn max_pool(i: u32, images: u32, values: u32, g: Geometry) -> f32 {
    return memory[values + winner(g, images, i / g.channels, i % g.channels)];
}

fn max_unpool(i: u32, images: u32, values: u32, g: Geometry) -> f32 {
    var total = 0.0;
    for (var position = 0u; position < g.size * g.size; position++) {
        let place = covering(g, i / g.channels, position);
        if place >= 0 && winner(g, images, u32(place), i % g.channels) == i { total += memory[values + u32(place) * g.channels + i % g.channels]; }
    }
    return total;
}
