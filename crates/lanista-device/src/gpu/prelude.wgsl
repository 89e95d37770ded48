// A tensor is passed as the position of its first element in `memory`.
@group(0) @binding(0) var<storage, read_write> memory: array<f32>;
@group(0) @binding(1) var<storage, read> arguments: array<u32>;

// Some drivers overflow inside `exp` and `tanh`, and `clamp` may swallow a NaN that the trainer must see.
fn unless_nan(x: f32, otherwise: f32) -> f32 {
    return select(otherwise, x, (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u);
}

fn sigmoid(x: f32) -> f32 {
    return unless_nan(x, 1.0 / (1.0 + exp(min(-x, 87.0))));
}

fn squash(x: f32) -> f32 {
    return unless_nan(x, tanh(clamp(x, -10.0, 10.0)));
}

// An index that came as a float. A bad one is reported in the first three words, and reads row zero.
fn row_index(index: f32, rows: u32) -> u32 {
    let row = u32(index);
    if row < rows && f32(row) == index {
        return row;
    }
    memory[0] = 1.0;
    memory[1] = index;
    memory[2] = f32(rows);
    return 0u;
}

// The first row of the run of equal owners that `row` is in, and the one past its last.
fn run_around(owners: u32, rows: u32, row: u32) -> vec2u {
    var run = vec2u(row, row + 1u);
    while run.x > 0u && memory[owners + run.x - 1u] == memory[owners + row] { run.x--; }
    while run.y < rows && memory[owners + run.y] == memory[owners + row] { run.y++; }
    return run;
}
