// An LSTM over packed sequences. The workgroup of a sequence's first row walks all of it, a lane to a unit.

// `given` is the memory that sequences start from or, for gradients, each row's previous state.
struct Lstm { gates: u32, weight: u32, given: u32, sequence: u32, out: u32, rows: u32, size: u32 }

var<workgroup> sequence_end: u32;

// The row past the sequence that starts at `row`, or `row` if none does.
fn end_of(l: Lstm, row: u32, lane: u32) -> u32 {
    if lane == 0u {
        let run = run_around(l.sequence, l.rows, row);
        sequence_end = select(row, run.y, run.x == row);
    }
    return workgroupUniformLoad(&sequence_end);
}

// The input, forget, candidate and output gates of a unit, which lie `size` apart.
fn four(first: u32, size: u32) -> vec4f {
    return vec4f(memory[first], memory[first + size], memory[first + 2u * size], memory[first + 3u * size]);
}

fn activated(x: vec4f) -> vec4f {
    return vec4f(sigmoid(x.x), sigmoid(x.y), squash(x.z), sigmoid(x.w));
}

fn state_before(row: u32, states: u32, given: u32, sequence: u32, memories: u32, width: u32) -> u32 {
    if row > 0u && memory[sequence + row - 1u] == memory[sequence + row] { return states + (row - 1u) * width; }
    return given + row_index(memory[sequence + row], memories) * width;
}

fn previous(i: u32, states: u32, given: u32, sequence: u32, memories: u32, width: u32) -> f32 {
    return memory[state_before(i / width, states, given, sequence, memories, width) + i % width];
}

fn forward(first: u32, lane: u32, l: Lstm, memories: u32) {
    let end = end_of(l, first, lane);
    for (var row = first; row < end; row++) {
        let before = state_before(row, l.out, l.given, l.sequence, memories, 2u * l.size);
        for (var unit = lane; unit < l.size; unit += LANES) {
            var sums = four(l.gates + row * 4u * l.size + unit, l.size);
            for (var k = 0u; k < l.size; k++) { sums += memory[before + k] * four(l.weight + k * 4u * l.size + unit, l.size); }
            let gate = activated(sums);
            let cell = gate.y * memory[before + l.size + unit] + gate.x * gate.z;
            memory[l.out + row * 2u * l.size + unit] = gate.w * squash(cell);
            memory[l.out + row * 2u * l.size + l.size + unit] = cell;
        }
        storageBarrier();
    }
}

// `carried` has a row for each row, where a sequence keeps its cell's gradient between steps.
fn backward(first: u32, lane: u32, l: Lstm, upstream: u32, carried: u32) {
    let end = end_of(l, first, lane);
    for (var next = end; next > first; next--) {
        let row = next - 1u;
        for (var unit = lane; unit < l.size; unit += LANES) {
            var hidden = memory[upstream + row * 2u * l.size + unit];
            var cell = memory[upstream + row * 2u * l.size + l.size + unit];
            if next < end {
                for (var k = 0u; k < 4u * l.size; k++) { hidden += memory[l.out + next * 4u * l.size + k] * memory[l.weight + unit * 4u * l.size + k]; }
                cell += memory[carried + first * l.size + unit];
            }
            let gate = activated(four(l.gates + row * 4u * l.size + unit, l.size));
            let cell_before = memory[l.given + row * 2u * l.size + l.size + unit];
            let squashed = squash(gate.y * cell_before + gate.x * gate.z);
            cell += hidden * gate.w * (1.0 - squashed * squashed);
            let steep = gate * (1.0 - gate);
            let slopes = vec4f(cell * gate.z * steep.x, cell * cell_before * steep.y, cell * gate.x * (1.0 - gate.z * gate.z), hidden * squashed * steep.w);
            for (var k = 0u; k < 4u; k++) { memory[l.out + (row * 4u + k) * l.size + unit] = slopes[k]; }
            memory[carried + first * l.size + unit] = cell * gate.y;
        }
        storageBarrier();
    }
}
