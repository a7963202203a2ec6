// One row of x times up to three weights, which are decoded on the way. A workgroup takes `height`
// rows of a weight, so that each number of x is loaded once for all of them.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set fours = height // 4 %}
{% set kept = fours * (2 if gated else 1) + 1 %}

struct Sums {
    rows: array<vec4f, {{ fours }}>,
    squares: f32,
}

var<workgroup> partial: array<vec4f, {{ kept * threads }}>;
var<workgroup> eighths: array<vec4f, {{ kept * 8 }}>;

// Four bytes as numbers, each plus OFFSET.
{% if convert == "plain" %}
const OFFSET = 0.0;
fn four(codes: u32) -> vec4f {
    return vec4f((vec4u(codes) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u));
}
{% elif convert == "magic" %}
const OFFSET = 64.0;
fn four(codes: u32) -> vec4f {
    let moved = vec4u(codes << 17u, codes << 9u, codes << 1u, codes >> 7u);
    return bitcast<vec4f>((moved & vec4u(0x007e0000u)) | vec4u(0x42800000u));
}
{% else %}
const OFFSET = 1024.0;
fn four(codes: u32) -> vec4f {
    let even = unpack2x16float((codes & 0x00ff00ffu) | 0x64006400u);
    let odd = unpack2x16float(((codes >> 8u) & 0x00ff00ffu) | 0x64006400u);
    return vec4f(even.x, odd.x, even.y, odd.y);
}
{% endif %}

fn times(codes: vec2u, a: Octet) -> f32 {
    return dot(four(codes.x), a[0]) + dot(four(codes.y), a[1]);
}

// The norm's divisor is applied to the finished sums.
{% macro take(name, column) %}
        var {{ name }} = load_x(0u, {{ column }});
    {% if normed %}
        sums.squares += dot({{ name }}[0], {{ name }}[0]) + dot({{ name }}[1], {{ name }}[1]);
        {{ name }} = product({{ name }}, load_gain(0u, {{ column }}));
    {% endif %}
{% endmacro %}
{% for encoding in encodings %}
{% filter for_weight(loop.index0) %}
{% if encoding.name != "Q4_K" %}
{% include "decode.wgsl" %}
{% endif %}

fn multiply(row: u32, thread: u32) -> Sums {
    var sums = Sums();
    let first = p.w.offset + row * p.w.pitch;
{% if encoding.name == "Q4_K" %}
    // A thread takes 16 bytes: 16 codes from each of two parts that have their own scales.
    for (var unit = thread; unit < p.x.columns / 32u; unit += {{ threads }}u) {
        let column = unit / 2u * 64u + unit % 2u * 16u;
    {% for n in range(height) %}
        let block{{ n }} = (first / 256u + {{ n }}u * (p.w.pitch / 256u) + unit / 8u) * 9u;
        let head{{ n }} = w[block{{ n }}];
        let codes{{ n }} = w[block{{ n }} + 1u + unit % 8u];
    {% endfor %}
    {% for skipped in (0, 8, 32, 40) %}
{{ take("a%d" % loop.index0, "column + %du" % skipped) }}
    {% endfor %}
        let totals = vec2f(sum_of(a0 + a1), sum_of(a2 + a3));
    {% for n in range(height) %}
        {
            let packed = head{{ n }}.yzw >> vec3u(unit / 2u % 2u * 16u);
            let late = ((packed.zz >> vec2u(0u, 4u)) & vec2u(0x0f0fu)) | ((packed.xy >> vec2u(2u)) & vec2u(0x3030u));
            let pairs = select(late, packed.xy & vec2u(0x3f3fu), unit % 8u < 4u);
            let factors = four(pairs.x | (pairs.y << 16u)) - OFFSET;
            let low = codes{{ n }} & vec4u(0x0f0f0f0fu);
            let high = (codes{{ n }} >> vec4u(4u)) & vec4u(0x0f0f0f0fu);
            let parts = vec2f(times(low.xy, a0) + times(low.zw, a1), times(high.xy, a2) + times(high.zw, a3));
            let both = vec2f(dot(factors.xy, parts - OFFSET * totals), -dot(factors.zw, totals));
            sums.rows[{{ n // 4 }}][{{ n % 4 }}] += dot(both, unpack2x16float(head{{ n }}.x));
        }
    {% endfor %}
    }
{% elif encoding.name == "Q6_K" %}
    // A thread takes the four octets whose high bits share eight bytes.
    for (var unit = thread; unit < p.x.columns / 32u; unit += {{ threads }}u) {
        let side = unit / 4u % 2u;
        let within = unit % 4u * 8u;
    {% for skipped in (0, 32, 64, 96) %}
{{ take("a%d" % loop.index0, "unit / 4u * 128u + within + %du" % skipped) }}
    {% endfor %}
        let totals = vec4f(sum_of(a0), sum_of(a1), sum_of(a2), sum_of(a3)) * (32.0 + OFFSET);
    {% for n in range(height) %}
        {
            let block = (first / 256u + {{ n }}u * (p.w.pitch / 256u) + unit / 8u) * 210u;
            let lows = block + side * 64u + within;
            let low = vec4u(eight_bytes(lows), eight_bytes(lows + 32u));
            let high = eight_bytes(block + 128u + side * 32u + within).xyxy;
            let early = (low & vec4u(0x0f0f0f0fu)) | ((high << vec4u(4u, 4u, 2u, 2u)) & vec4u(0x30303030u));
            let late = ((low >> vec4u(4u)) & vec4u(0x0f0f0f0fu)) | ((high >> vec4u(0u, 0u, 2u, 2u)) & vec4u(0x30303030u));
            let parts = vec4f(times(early.xy, a0), times(early.zw, a1), times(late.xy, a2), times(late.zw, a3));
            let bytes = eight_bytes(block + 192u + side * 8u).xxyy << (vec4u(24u, 8u, 24u, 8u) - within / 16u * 8u);
            let factors = vec4f(bitcast<vec4i>(bytes) >> vec4u(24u));
            sums.rows[{{ n // 4 }}][{{ n % 4 }}] += dot(factors, parts - totals) * half_at(block + 208u);
        }
    {% endfor %}
    }
{% else %}
    for (var column = thread * 8u; column < p.x.columns; column += {{ threads * 8 }}u) {
{{ take("a", "column") }}
    {% for n in range(height) %}
        sums.rows[{{ n // 4 }}][{{ n % 4 }}] += sum_of(product(a, decode_as_stored(first + {{ n }}u * p.w.pitch + column)));
    {% endfor %}
    }
{% endif %}
{% for n in range(fours) %}
    sums.rows[{{ n }}] *= p.w.scale;
{% endfor %}
    return sums;
}
{% endfilter %}

{% endfor %}
fn total(which: u32) -> vec4f {
    return {% for n in range(8) %}{{ " + " if n }}eighths[which * 8u + {{ n }}u]{% endfor %};
}

fn work(group: u32, thread: u32) {
    let row = group * {{ height }}u;
    var sums = Sums();
{% if gated %}
    sums = multiply_0(row, thread);
    let gates = multiply_1(row, thread);
    {% for n in range(fours) %}
    partial[{{ (1 + fours + n) * threads }}u + thread] = gates.rows[{{ n }}];
    {% endfor %}
{% else %}
    {% for n in range(encodings | length - 1, 0, -1) %}
    if row >= p.start{{ n }} {
        sums = multiply_{{ n }}(row - p.start{{ n }}, thread);
    } else
    {% endfor %}
    {
        sums = multiply_0(row, thread);
    }
{% endif %}
    partial[thread] = vec4f(sums.squares);
{% for n in range(fours) %}
    partial[{{ (1 + n) * threads }}u + thread] = sums.rows[{{ n }}];
{% endfor %}
    workgroupBarrier();
    for (var at = thread; at < {{ kept * 8 }}u; at += {{ threads }}u) {
        let first = at / 8u * {{ threads }}u + at % 8u;
        eighths[at] = {% for n in range(0, threads, 8) %}{{ " + " if n }}partial[first + {{ n }}u]{% endfor %};
    }
    workgroupBarrier();
    if thread < {{ fours }}u {
        let scale = {{ "inverseSqrt(total(0u).x / f32(p.x.columns) + p.eps)" if normed else "1.0" }};
        var result = total(1u + thread) * scale;
{% if gated %}
        let opening = total({{ 1 + fours }}u + thread) * scale;
        result *= opening / (1.0 + exp(min(-opening, vec4f(60.0))));
{% endif %}
        let column = row + thread * 4u;
{% if adds %}
        result += load_residual(0u, column / 8u * 8u)[column / 4u % 2u];
{% endif %}
        out[index_out(0u, column) / 4u] = bitcast<vec4u>(result);
    }
}

{{ entry(threads) }}
