// One row of x times up to three weights, which are decoded on the way. A thread holds a unit of x
// in registers, and takes it through `height` rows of a weight, four at a time.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% include "fours.wgsl" %}
{% set unrolled = 4 %}
{% set kept = height * (2 if gated else 1) + 1 %}
{% set pitch = threads + 8 %}

// Each row's sums by thread, and then the squares of x. The pitch keeps rows in different banks.
var<workgroup> partial: array<f32, {{ kept * pitch }}>;
var<workgroup> eighths: array<f32, {{ kept * 8 }}>;

fn four(bytes: u32) -> vec4f {
    return vec4f((vec4u(bytes) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u));
}

// Converting integers is slow on NVIDIA's GPUs. So a code becomes part of a float's mantissa, which
// adds a power of two to it: LOW, HIGH or SIX. The sums are corrected for that afterwards.
const LOW = vec4f(4096.0, 16.0, 128.0, 256.0);
const HIGH = vec4f(256.0, 2048.0, 4096.0, 16.0);
const SIX = vec4f(0.0, 0.0, 128.0, 128.0);

// `p.zero` keeps the exponents in registers, so that the two bit operations can be one.
fn in_mantissas(words: vec4u, mask: u32, added: vec4f) -> vec4f {
    let masks = mask * vec4u(8388608.0 / added);
    return bitcast<vec4f>((words & masks) | (bitcast<vec4u>(added) + p.zero));
}

fn lows(word: u32) -> vec4f {
    return in_mantissas(vec4u(word << 11u, word << 11u, word, word >> 9u), 15u, LOW);
}

fn highs(word: u32) -> vec4f {
    return in_mantissas(vec4u(word << 11u, word, word >> 9u, word >> 9u), 15u, HIGH);
}

fn sixes(word: u32) -> vec4f {
    return vec4f(four(word).xy, in_mantissas(vec2u(word, word >> 8u).xyxy, 63u, SIX.zwzw).xy);
}

// Units of x, with the sums that a block's minimums and the added powers are multiplied by.
struct WideFour { a: array<vec4f, 8>, totals: vec2f, added: vec2f }
struct WideSix { a: array<vec4f, 8>, added: vec4f }
struct Narrow { a: mat4x4f, totals: vec4f, added: vec4f }
var<private> squares: f32;

// The norm's divisor is applied to the finished sums.
fn take(column: u32) -> vec4f {
    let a = bitcast<vec4f>(x[index_x(0u, column) / 4u]);
{% if normed %}
    squares += dot(a, a);
    return a * four_gain(0u, column);
{% else %}
    return a;
{% endif %}
}

{% for encoding in encodings %}
{% filter for_weight(loop.index0) %}
{% if encoding.name != "Q4_K" %}
{% include "decode.wgsl" %}
{% endif %}
{% if encoding.name == "Q4_K" and wide %}
const UNIT = 32u;

// 16 codes from each of two parts that have their own scales.
fn unit_of(unit: u32) -> WideFour {
    let column = unit / 2u * 64u + unit % 2u * 16u;
    let a = array({% for n in (0, 4, 8, 12, 32, 36, 40, 44) %}take(column + {{ n }}u), {% endfor %});
    let both = Octet(a[0] + a[1] + a[2] + a[3], a[4] + a[5] + a[6] + a[7]);
    return WideFour(a, vec4f(1.0) * both, vec2f(dot(both[0], LOW), dot(both[1], HIGH)));
}

fn times(row: u32, unit: u32, held: WideFour) -> f32 {
    let block = (p.w.offset / 256u + row * (p.w.pitch / 256u) + unit / 8u) * 9u;
    let head = w[block];
    let codes = w[block + 1u + unit % 8u];
    let packed = head.yzw >> vec3u(unit / 2u % 2u * 16u);
    let late = ((packed.zz >> vec2u(0u, 4u)) & vec2u(0x0f0fu)) | ((packed.xy >> vec2u(2u)) & vec2u(0x3030u));
    let pairs = select(late, packed.xy & vec2u(0x3f3fu), unit % 8u < 4u);
    let factors = four(pairs.x | (pairs.y << 16u));
    let parts = vec2f(
        {% for n in range(4) %}{{ " + " if n }}dot(lows(codes[{{ n }}]), held.a[{{ n }}]){% endfor %},
        {% for n in range(4) %}{{ " + " if n }}dot(highs(codes[{{ n }}]), held.a[{{ 4 + n }}]){% endfor %},
    );
    let both = vec2f(dot(factors.xy, parts - held.added), -dot(factors.zw, held.totals));
    return dot(both, unpack2x16float(head.x));
}
{% elif encoding.name == "Q6_K" and wide %}
const UNIT = 32u;

// The four octets whose high bits share eight bytes.
fn unit_of(unit: u32) -> WideSix {
    let column = unit / 4u * 128u + unit % 4u * 8u;
    let a = array({% for n in (0, 4, 32, 36, 64, 68, 96, 100) %}take(column + {{ n }}u), {% endfor %});
    return WideSix(a, (SIX + 32.0) * mat4x4f(a[0] + a[1], a[2] + a[3], a[4] + a[5], a[6] + a[7]));
}

fn times(row: u32, unit: u32, held: WideSix) -> f32 {
    let block = (p.w.offset / 256u + row * (p.w.pitch / 256u) + unit / 8u) * 210u;
    let side = unit / 4u % 2u;
    let within = unit % 4u * 8u;
    let low = vec4u(eight_bytes(block + side * 64u + within), eight_bytes(block + side * 64u + 32u + within));
    let high = eight_bytes(block + 128u + side * 32u + within).xyxy;
    let early = (low & vec4u(0x0f0f0f0fu)) | ((high << vec4u(4u, 4u, 2u, 2u)) & vec4u(0x30303030u));
    let late = ((low >> vec4u(4u)) & vec4u(0x0f0f0f0fu)) | ((high >> vec4u(0u, 0u, 2u, 2u)) & vec4u(0x30303030u));
    let parts = vec4f(
    {% for n in range(0, 8, 2) %}
        {% set codes = "early" if n < 4 else "late" %}
        dot(sixes({{ codes }}[{{ n % 4 }}]), held.a[{{ n }}]) + dot(sixes({{ codes }}[{{ n % 4 + 1 }}]), held.a[{{ n + 1 }}]),
    {% endfor %}
    );
    let bytes = eight_bytes(block + 192u + side * 8u).xxyy << (vec4u(24u, 8u, 24u, 8u) - within / 16u * 8u);
    let factors = vec4f(bitcast<vec4i>(bytes) >> vec4u(24u));
    return dot(factors, parts - held.added) * half_at(block + 208u);
}
{% elif encoding.name in ("Q4_K", "Q6_K") %}
const UNIT = 16u;

// Four numbers from each of four parts, so that neighbouring threads load neighbouring numbers.
fn unit_of(unit: u32) -> Narrow {
    let column = unit / 8u * 128u + unit % 8u * 4u;
    let a = mat4x4f(take(column), take(column + 32u), take(column + 64u), take(column + 96u));
    {% if encoding.name == "Q4_K" %}
    return Narrow(a, vec4f(1.0) * a, vec4f(dot(a[0], LOW), dot(a[1], HIGH), dot(a[2], LOW), dot(a[3], HIGH)));
    {% else %}
    return Narrow(a, vec4f(), (SIX + 32.0) * a);
    {% endif %}
}

fn by_part(codes: vec4u, held: Narrow) -> vec4f {
    return vec4f({% for n in range(4) %}dot(sixes(codes[{{ n }}]), held.a[{{ n }}]), {% endfor %});
}

    {% if encoding.name == "Q4_K" %}
fn times(row: u32, unit: u32, held: Narrow) -> f32 {
    let block = (p.w.offset / 256u + row * (p.w.pitch / 256u) + unit / 16u) * 9u;
    let side = unit / 8u % 2u;
    let head = w[block];
    let first = block + 1u + side * 4u + unit % 8u / 4u;
    let words = vec2u(w[first][unit % 4u], w[first + 2u][unit % 4u]);
    let parts = vec4f(
        dot(lows(words.x), held.a[0]), dot(highs(words.x), held.a[1]),
        dot(lows(words.y), held.a[2]), dot(highs(words.y), held.a[3]),
    );
    let late = ((head.ww >> vec2u(0u, 4u)) & vec2u(0x0f0f0f0fu)) | ((head.yz >> vec2u(2u)) & vec2u(0x30303030u));
    let factors = select(late, head.yz & vec2u(0x3f3f3f3fu), side == 0u);
    let both = vec2f(
        dot(four(factors.x), parts - held.added),
        -dot(four(factors.y), held.totals),
    );
    return dot(both, unpack2x16float(head.x));
}
    {% else %}
fn four_bytes(byte: u32) -> u32 {
    let low = w[byte / 4u];
    return select(low, (low >> 16u) | (w[byte / 4u + 1u] << 16u), byte % 4u != 0u);
}

fn times(row: u32, unit: u32, held: Narrow) -> f32 {
    let block = (p.w.offset / 256u + row * (p.w.pitch / 256u) + unit / 16u) * 210u;
    let side = unit / 8u % 2u;
    let within = unit % 8u * 4u;
    let low = vec2u(four_bytes(block + side * 64u + within), four_bytes(block + side * 64u + 32u + within));
    let high = four_bytes(block + 128u + side * 32u + within);
    let tops = vec4u(high << 4u, high << 2u, high, high >> 2u) & vec4u(0x30303030u);
    let parts = by_part(((low.xyxy >> vec4u(0u, 0u, 4u, 4u)) & vec4u(0x0f0f0f0fu)) | tops, held);
    let bytes = eight_bytes(block + 192u + side * 8u).xxyy << (vec4u(24u, 8u, 24u, 8u) - within / 16u * 8u);
    let factors = vec4f(bitcast<vec4i>(bytes) >> vec4u(24u));
    return dot(factors, parts - held.added) * half_at(block + 208u);
}
    {% endif %}
{% else %}
const UNIT = 8u;

fn unit_of(unit: u32) -> Octet {
    return Octet(take(unit * 8u), take(unit * 8u + 4u));
}

fn times(row: u32, unit: u32, held: Octet) -> f32 {
    return sum_of(product(held, decode_as_stored(p.w.offset + row * p.w.pitch + unit * 8u))) * p.w.scale;
}
{% endif %}
{% endfilter %}

{% endfor %}
{% macro multiply(weights, first) %}
    for (var unit = thread; unit < p.x.columns / UNIT_{{ weights[0] }}; unit += {{ threads }}u) {
        let held = unit_of_{{ weights[0] }}(unit);
    {% if unrolled < height %}
        for (var done = 0u; done < p.height; done += {{ unrolled }}u) {
    {% else %}
        {
            let done = 0u;
    {% endif %}
    {% for weight in weights %}
        {% for n in range(unrolled) %}
            let sum{{ weight }}{{ n }} = times_{{ weight }}({{ first }} + done + {{ n }}u, unit, held);
        {% endfor %}
    {% endfor %}
    {% for weight in weights %}
        {% set above = loop.index0 * height %}
        {% for n in range(unrolled) %}
            partial[(done + {{ above + n }}u) * {{ pitch }}u + thread] += sum{{ weight }}{{ n }};
        {% endfor %}
    {% endfor %}
        }
    }
{% endmacro %}
fn total(which: u32) -> f32 {
    return {% for n in range(8) %}{{ " + " if n }}eighths[which * 8u + {{ n }}u]{% endfor %};
}

fn four_totals(first: u32) -> vec4f {
    return vec4f(total(first), total(first + 1u), total(first + 2u), total(first + 3u));
}

fn work(group: u32, thread: u32) {
    let row = group * {{ height }}u;
    let mine = min(thread * 4u, {{ height - 4 }}u);
    let added = {{ "four_residual(0u, row + mine)" if adds else "vec4f()" }};
    for (var n = 0u; n < {{ kept - 1 }}u; n++) {
        partial[n * {{ pitch }}u + thread] = 0.0;
    }
{% if gated %}
{{ multiply([0, 1], "row") }}
{% else %}
    {% for n in range(encodings | length - 1, 0, -1) %}
    if row >= p.start{{ n }} {
{{ multiply([n], "row - p.start%d" % n) }}
    } else
    {% endfor %}
    {
{{ multiply([0], "row") }}
    }
{% endif %}
    partial[{{ (kept - 1) * pitch }}u + thread] = squares;
    workgroupBarrier();
    for (var at = thread; at < {{ kept * 8 }}u; at += {{ threads }}u) {
        let first = at / 8u * {{ pitch }}u + at % 8u;
        eighths[at] = {% for n in range(0, threads, 8) %}{{ " + " if n }}partial[first + {{ n }}u]{% endfor %};
    }
    workgroupBarrier();
    if thread < {{ height // 4 }}u {
        let scale = {{ "inverseSqrt(total(%du) / f32(p.x.columns) + p.eps)" % (kept - 1) if normed else "1.0" }};
        var result = four_totals(mine) * scale;
{% if gated %}
        let gates = four_totals({{ height }}u + mine) * scale;
        result *= gates / (1.0 + exp(min(-gates, vec4f(60.0))));
{% endif %}
        out[index_out(0u, row + mine) / 4u] = bitcast<vec4u>(result + added);
    }
}

{{ entry(threads) }}
