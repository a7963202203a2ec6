// Copies the rows of w as they are stored, multiplied by R in runs of `rotation` numbers.
// With `rounded`, each row becomes 8-bit codes and a scale. With `keeps_codes`, it already is.
// With `joined`, each row of w goes on in x, and with `added`, x is added to it.
// With `normed`, it is first given a norm, times `gate` and plus `residual`.
//
// R is a Kronecker power of one 4×4 matrix, so it is one step for each base-4 digit of a number's
// place in its run. A thread holds 64 numbers, which differ in three digits. For runs of 256, four
// threads then trade numbers, to reach the fourth.
{% from "entry.wgsl" import entry %}
{% if pinned is defined %}
enable subgroups;
enable subgroup_size_control;
{% endif %}
{% include "prelude.wgsl" %}
{% include "decode.wgsl" %}

const THREADS = {{ threads }}u;

var<private> held: array<mat4x4f, 4>;  // four pieces of 16 numbers
var<workgroup> traded: array<vec4u, 4u * THREADS>;

// Each of four values becomes half their sum, less its opposite.
fn turn(a: vec4f, b: vec4f, c: vec4f, d: vec4f) -> mat4x4f {
    let half = (a + b + c + d) * 0.5;
    return mat4x4f(half - d, half - c, half - b, half - a);
}

fn turn_within(a: vec4f) -> vec4f {
    return (a.x + a.y + a.z + a.w) * 0.5 - a.wzyx;
}

fn turn_piece(a: mat4x4f) -> mat4x4f {
    return turn(turn_within(a[0]), turn_within(a[1]), turn_within(a[2]), turn_within(a[3]));
}

fn turn_across_pieces() {
{% for quad in range(4) %}
    let turned{{ quad }} = turn(held[0][{{ quad }}], held[1][{{ quad }}], held[2][{{ quad }}], held[3][{{ quad }}]);
    {% for piece in range(4) %}
    held[{{ piece }}][{{ quad }}] = turned{{ quad }}[{{ piece }}];
    {% endfor %}
{% endfor %}
}

// Skewed, so that eight neighbouring threads meet in no bank, whether they give or take.
fn cell_of_trade(thread: u32, giver: u32, taker: u32) -> u32 {
    return thread / 8u * 32u + giver * 8u + (thread & 4u) + (giver + taker) % 4u;
}

// Among four threads, piece i of thread j changes places with piece j of thread i.
fn trade(thread: u32) {
{% for quad in range(4) %}
    {% for piece in range(4) %}
    traded[cell_of_trade(thread, thread % 4u, {{ piece }}u)] = bitcast<vec4u>(held[{{ piece }}][{{ quad }}]);
    {% endfor %}
    workgroupBarrier();
    {% for piece in range(4) %}
    held[{{ piece }}][{{ quad }}] = bitcast<vec4f>(traded[cell_of_trade(thread, {{ piece }}u, thread % 4u)]);
    {% endfor %}
    workgroupBarrier();
{% endfor %}
}

{% for name in ("x", "gate", "residual") if (name, "vec4u") in operands %}
fn piece_of_{{ name }}(row: u32, column: u32) -> mat4x4f {
    let low = load_{{ name }}(row, column);
    let high = load_{{ name }}(row, column + 8u);
    return mat4x4f(low[0], low[1], high[0], high[1]);
}

{% endfor %}
fn piece_of_w(row: u32, column: u32) -> mat4x4f {
    let at = p.w.offset + row * p.w.pitch + column;
    let low = decode_as_stored(at);
    let high = decode_as_stored(at + 8u);
    return mat4x4f(low[0], low[1], high[0], high[1]);
}

// No branch parts a thread's four loads, which would then wait for one another.
fn read_pieces(row: u32, columns: vec4u) {
{% if joined %}
    if columns.x < p.w.columns {
    {% for piece in range(4) %}
        held[{{ piece }}] = piece_of_w(row, min(columns[{{ piece }}], p.w.columns - 16u));
    {% endfor %}
    }
    if columns.w >= p.w.columns {
    {% for piece in range(4) %}
        let rest{{ piece }} = piece_of_x(row, max(columns[{{ piece }}], p.w.columns) - p.w.columns) * (1.0 / p.w.scale);
    {% endfor %}
    {% for piece in range(4) %}{% for quad in range(4) %}
        held[{{ piece }}][{{ quad }}] = select(held[{{ piece }}][{{ quad }}], rest{{ piece }}[{{ quad }}], columns[{{ piece }}] >= p.w.columns);
    {% endfor %}{% endfor %}
    }
{% else %}
    {% for piece in range(4) %}
    held[{{ piece }}] = piece_of_w(row, columns[{{ piece }}]){{ " + piece_of_x(row, columns[%d]) * (1.0 / p.w.scale)" % piece if added }};
    {% endfor %}
{% endif %}
}

{% if normed %}
fn traded_sums(cell: u32) -> vec2f {
    return bitcast<vec2f>(traded[cell].xy);
}

// Over this thread's row, whose `lanes` threads begin at `first`.
fn sums_of_row(mine: vec2f, thread: u32, first: u32, lanes: u32) -> vec2f {
    let end = min(first + lanes, THREADS);
    var sums = mine;
    traded[thread] = bitcast<vec2u>(sums).xyxy;
    workgroupBarrier();
    if thread - first < 8u {
        for (var other = thread + 8u; other < end; other += 8u) {
            sums += traded_sums(other);
        }
        traded[THREADS + thread] = bitcast<vec2u>(sums).xyxy;
    }
    workgroupBarrier();
    sums = vec2f();
    {% for n in range(8) %}
    sums += select(vec2f(), traded_sums(THREADS + first + {{ n }}u), first + {{ n }}u < end);
    {% endfor %}
    workgroupBarrier();
    return sums;
}

// The thread's pieces begin at `columns`. They stay in units of w's scale.
fn normalise(row: u32, columns: vec4u, thread: u32, lanes: u32) {
    // Measured from the first number, the sums do not cancel when the mean is large.
    let origin = decode_as_stored(p.w.offset + row * p.w.pitch)[0].x * p.centre;
    var sums = vec2f();
    {% for piece in range(4) %}
        {% for quad in range(4) %}
    held[{{ piece }}][{{ quad }}] -= origin;
        {% endfor %}
    if columns[{{ piece }}] < p.out.columns {
        let a = held[{{ piece }}];
        sums += vec2f(dot(a[0] + a[1] + a[2] + a[3], vec4f(1.0)), dot(a[0], a[0]) + dot(a[1], a[1]) + dot(a[2], a[2]) + dot(a[3], a[3]));
    }
    {% endfor %}
    let means = sums_of_row(sums, thread, thread - thread % lanes, lanes) / f32(p.out.columns);
    let mean = means.x * p.centre;
    let scale = inverseSqrt(abs(means.y - mean * mean) * p.w.scale * p.w.scale + p.eps);
    {% for piece in range(4) %}
    {
        let column = min(columns[{{ piece }}], p.out.columns - 16u);
        var a = mat4x4f({% for quad in range(4) %}(held[{{ piece }}][{{ quad }}] - mean) * scale, {% endfor %});
        if {{ has("gate") }} {
            let gains = piece_of_gate(0u, column);
            a = mat4x4f({% for quad in range(4) %}a[{{ quad }}] * gains[{{ quad }}], {% endfor %});
        }
        if {{ has("residual") }} {
            a += piece_of_residual(0u, column) * (1.0 / p.w.scale);
        }
        held[{{ piece }}] = a;
    }
    {% endfor %}
}
{% endif %}

{% if rounded %}
// As bits, sizes keep their order, and what is not finite is the largest of all.
fn sizes_in(piece: mat4x4f) -> vec4u {
    return max(
        max(bitcast<vec4u>(abs(piece[0])), bitcast<vec4u>(abs(piece[1]))),
        max(bitcast<vec4u>(abs(piece[2])), bitcast<vec4u>(abs(piece[3]))),
    );
}

// The largest size in this thread's row, whose `lanes` threads begin at `first`.
fn peak_of_row(thread: u32, first: u32, lanes: u32) -> f32 {
    let four = max(max(sizes_in(held[0]), sizes_in(held[1])), max(sizes_in(held[2]), sizes_in(held[3])));
    var peak = max(max(four.x, four.y), max(four.z, four.w));
    let lane = thread - first;
    let last = min(first + lanes, THREADS) - 1u;
    traded[thread].x = peak;
    workgroupBarrier();
    if lane < 8u {
        for (var other = thread + 8u; other <= last; other += 64u) {
    {% for n in range(0, 64, 8) %}
            peak = max(peak, traded[min(other + {{ n }}u, last)].x);
    {% endfor %}
        }
        traded[thread].x = peak;
    }
    workgroupBarrier();
    {% for n in range(8) %}
    peak = max(peak, traded[min(first + {{ n }}u, last)].x);
    {% endfor %}
    return bitcast<f32>(peak);
}

// Adding 1.5 × 2²³ rounds to even, and leaves the integer in the low bits.
fn codes_of(numbers: vec4f, factor: f32) -> u32 {
    let codes = bitcast<vec4u>(fma(numbers, vec4f(factor), vec4f(12582912.0))) & vec4u(255u);
    return codes.x | (codes.y << 8u) | (codes.z << 16u) | (codes.w << 24u);
}
{% endif %}

// A row takes `lanes` neighbouring threads. Only unrounded rows may pass a workgroup's end.
fn work(group: u32, thread: u32) {
    let lanes = (p.out.columns + 63u) / 64u;
{% if rounded %}
    let lane = thread % lanes;
    let row = group * (THREADS / lanes) + thread / lanes;
    let wanted = row < p.rows && thread / lanes < THREADS / lanes;
{% else %}
    let lane = (group * THREADS + thread) % lanes;
    let row = (group * THREADS + thread) / lanes;
    let wanted = row < p.rows;
{% endif %}
    let first = select(lane * 64u, lane / 4u * 256u + lane % 4u * 16u, p.rotation == 256u);
    let apart = select(16u, 64u, p.rotation == 256u);
    // Past the row's end, a copy of its last piece does no harm: it is no larger, and not stored.
    let columns = first + vec4u(0u, 1u, 2u, 3u) * apart;
    if wanted {
        read_pieces(row, min(columns, vec4u(p.out.columns - 16u)));
    }
{% if normed %}
    normalise(min(row, p.rows - 1u), columns, thread, lanes);
{% endif %}
    if p.rotation >= 16u {
{% for piece in range(4) %}
        held[{{ piece }}] = turn_piece(held[{{ piece }}]);
{% endfor %}
    }
    if p.rotation >= 64u {
        turn_across_pieces();
    }
    if p.rotation == 256u {
        trade(thread);
        turn_across_pieces();
    }

{% if rounded %}
    {% if keeps_codes %}
    let scale = row_scale(p.w.offset + min(row, p.rows - 1u) * p.w.pitch);
    {% else %}
    let scale = peak_of_row(thread, thread - lane, lanes) / 127.0;
    {% endif %}
    let factor = select(1.0 / scale, 0.0, abs(scale) < 1e-36);
    let words = (p.out.offset + row * p.out.pitch) / 16u;
    if wanted && lane == 0u {
        out[words + p.out.columns / 16u] = vec4u(bitcast<u32>(scale * p.w.scale), 0u, 0u, 0u);
    }
{% endif %}
{% for piece in range(4) %}
    if wanted && lane * 64u + {{ piece }}u * 16u < p.out.columns {
        let a = held[{{ piece }}];
    {% if rounded %}
        out[words + lane * 4u + {{ piece }}u] = vec4u({% for quad in range(4) %}codes_of(a[{{ quad }}], factor), {% endfor %});
    {% else %}
        store(row, lane * 64u + {{ piece }}u * 16u, Octet(a[0], a[1]) * p.w.scale);
        store(row, lane * 64u + {{ piece }}u * 16u + 8u, Octet(a[2], a[3]) * p.w.scale);
    {% endif %}
    }
{% endfor %}
}

{{ entry(threads, {"pinned": true, "lanes": pinned} if pinned is defined else none) }}
