// Self-attention within runs of packed rows. A thread has one head of one row; such a pair is a `part`.

// `notes` holds two numbers for each part as a query: the logarithm of its softmax's total, and its mean slope.
struct Attention { queries: u32, keys: u32, values: u32, owners: u32, notes: u32, rows: u32, heads: u32, size: u32, scale: f32 }

// The first part with this one's head in its run, and one past the last.
fn peers(a: Attention, part: u32) -> vec2u {
    return run_around(a.owners, a.rows, part / a.heads) * a.heads + part % a.heads;
}

fn inner(a: Attention, left: u32, left_part: u32, right: u32, right_part: u32) -> f32 {
    var total = 0.0;
    for (var k = 0u; k < a.size; k++) { total += memory[left + left_part * a.size + k] * memory[right + right_part * a.size + k]; }
    return total;
}

fn score(a: Attention, query: u32, key: u32) -> f32 {
    return a.scale * inner(a, a.queries, query, a.keys, key);
}

fn weight(a: Attention, query: u32, key: u32) -> f32 {
    return exp(score(a, query, key) - memory[a.notes + 2u * query]);
}

fn add_scaled(a: Attention, out: u32, factor: f32, x: u32, part: u32) {
    for (var k = 0u; k < a.size; k++) { memory[out + k] += factor * memory[x + part * a.size + k]; }
}

fn note_total(a: Attention, query: u32) {
    let run = peers(a, query);
    var largest = score(a, query, query);
    var total = 0.0;
    for (var key = run.x; key < run.y; key += a.heads) { largest = max(largest, score(a, query, key)); }
    for (var key = run.x; key < run.y; key += a.heads) { total += exp(score(a, query, key) - largest); }
    memory[a.notes + 2u * query] = largest + log(total);
}

fn attend(query: u32, a: Attention, out: u32) {
    let run = peers(a, query);
    note_total(a, query);
    for (var key = run.x; key < run.y; key += a.heads) { add_scaled(a, out + query * a.size, weight(a, query, key), a.values, key); }
}

fn note_slope(query: u32, a: Attention, upstream: u32) {
    let run = peers(a, query);
    note_total(a, query);
    var mean = 0.0;
    for (var key = run.x; key < run.y; key += a.heads) { mean += weight(a, query, key) * inner(a, upstream, query, a.values, key); }
    memory[a.notes + 2u * query + 1u] = mean;
}

fn score_slope(a: Attention, upstream: u32, query: u32, key: u32) -> f32 {
    return a.scale * weight(a, query, key) * (inner(a, upstream, query, a.values, key) - memory[a.notes + 2u * query + 1u]);
}

fn gradients(own: u32, a: Attention, upstream: u32, out: u32) {
    let run = peers(a, own);
    let width = a.heads * a.size;
    let first = out + own / a.heads * 3u * width + own % a.heads * a.size;
    for (var other = run.x; other < run.y; other += a.heads) {
        add_scaled(a, first, score_slope(a, upstream, own, other), a.keys, other);
        add_scaled(a, first + width, score_slope(a, upstream, other, own), a.queries, other);
        add_scaled(a, first + 2u * width, weight(a, other, own), upstream, other);
    }
}
