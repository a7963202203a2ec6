// What every kernel shares: its parameters, its bindings, and access to eight numbers at a time.

alias Octet = mat2x4f;

struct Operand {
    offset: u32,   // in numbers, like the pitch
    pitch: u32,
    columns: u32,  // 0 if the operand is absent
    repeats: u32,  // output rows that share one of its rows
    half: u32,
    scale: f32,    // stored number × scale = true number
    spare: vec2u,
}

struct Activation {
    polynomial: vec4f,
    reach: f32,    // 0 if there is no activation
    slope: f32,
    height: f32,
    floor: f32,
}

struct Parameters {
{% for name, type in fields %}
    {{ name }}: {{ type }},
{% endfor %}
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding(1) var<storage, read_write> overflows: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read_write> out: array<vec4u>;
{% for name, element in operands %}
@group(0) @binding({{ loop.index + 2 }}) var<storage, read{{ "_write" if loop.last and changes_last }}> {{ name }}: array<{{ element }}>;
{% endfor %}

fn splat(number: f32) -> Octet {
    return Octet(vec4f(number), vec4f(number));
}

fn product(a: Octet, b: Octet) -> Octet {
    return Octet(a[0] * b[0], a[1] * b[1]);
}

fn sum_of(a: Octet) -> f32 {
    return dot(a[0] + a[1], vec4f(1.0));
}

fn largest_of(a: Octet) -> f32 {
    let four = max(a[0], a[1]);
    return max(max(four.x, four.y), max(four.z, four.w));
}

// The first `count` numbers, and `rest` for the others.
fn first_of(a: Octet, count: i32, rest: f32) -> Octet {
    return Octet(
        select(vec4f(rest), a[0], vec4i(0, 1, 2, 3) < vec4i(count)),
        select(vec4f(rest), a[1], vec4i(4, 5, 6, 7) < vec4i(count)),
    );
}

fn widen(halves: vec4u) -> Octet {
    return Octet(
        vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y)),
        vec4f(unpack2x16float(halves.z), unpack2x16float(halves.w)),
    );
}

{% if truncates is defined %}
// This GPU's packing cuts digits off. With half a step of f16 added first, that rounds.
fn nudged(a: vec4f) -> vec4f {
    let power = bitcast<vec4f>(bitcast<vec4u>(a) & vec4u(0x7f800000u));
    return a + sign(a) * max(power * 0x1p-11, vec4f(0x1p-25));
}

{% endif %}
fn narrow(numbers: Octet) -> vec4u {
{% if truncates is defined %}
    let a = Octet(nudged(numbers[0]), nudged(numbers[1]));
{% else %}
    let a = numbers;
{% endif %}
    return vec4u(
        pack2x16float(a[0].xy), pack2x16float(a[0].zw),
        pack2x16float(a[1].xy), pack2x16float(a[1].zw),
    );
}

{% for name, element in operands if element == "vec4u" %}
fn index_{{ name }}(row: u32, column: u32) -> u32 {
    return p.{{ name }}.offset + row * p.{{ name }}.pitch + column;
}

fn single_{{ name }}(at: u32) -> Octet {
    let high = bitcast<vec4f>({{ name }}[at / 4u + 1u]);
    return Octet(bitcast<vec4f>({{ name }}[at / 4u]), select(high, vec4f(), p.{{ name }}.pitch == 4u));
}

fn load_{{ name }}(row: u32, column: u32) -> Octet {
    let at = index_{{ name }}(row, column);
    if {{ is_half(name) }} {
        return widen({{ name }}[at / 8u]) * p.{{ name }}.scale;
    }
    return single_{{ name }}(at);
}

fn number_{{ name }}(row: u32, column: u32) -> f32 {
    let at = index_{{ name }}(row, column);
    if {{ is_half(name) }} {
        return unpack2x16float({{ name }}[at / 8u][at % 8u / 2u])[at % 2u] * p.{{ name }}.scale;
    }
    return bitcast<f32>({{ name }}[at / 4u][at % 4u]);
}

{% endfor %}
fn peak_of(a: Octet) -> f32 {
    return largest_of(Octet(abs(a[0]), abs(a[1])));
}

// A number too large for f16 is reported, and the host repeats the run with more headroom.
const LARGEST_HALF = 65504.0;

fn report_overflow(peak: f32) {
    atomicMax(&overflows[p.overflow_slot], bitcast<u32>(peak));
}

fn within_half(a: Octet) -> Octet {
    let limit = vec4f(LARGEST_HALF);
    return Octet(clamp(a[0], -limit, limit), clamp(a[1], -limit, limit));
}

fn index_out(row: u32, column: u32) -> u32 {
    return p.out.offset + row * p.out.pitch + column;
}

// The padding after a row's last column holds zeros.
fn padded(a: Octet, column: u32) -> Octet {
    return first_of(a, i32(p.out.columns) - i32(column), 0.0);
}

fn store_single(at: u32, a: Octet) {
    out[at / 4u] = bitcast<vec4u>(a[0]);
    if p.out.pitch != 4u {
        out[at / 4u + 1u] = bitcast<vec4u>(a[1]);
    }
}

fn store(row: u32, column: u32, numbers: Octet) {
    var a = numbers;
    if column + 8u > p.out.columns {
        a = padded(a, column);
    }
    let at = index_out(row, column);
    if !{{ is_half("out") }} {
        store_single(at, a);
        return;
    }
    a *= p.out.scale;
    if peak_of(a) > LARGEST_HALF {
        report_overflow(peak_of(a));
        a = within_half(a);
    }
    out[at / 8u] = narrow(a);
}
