// The encodings of formats/rows.py, in which every row of w is followed by its own scales.
{% set codes = encoding.codes %}

// The first word of the row that holds number `at`.
fn row_of(at: u32) -> u32 {
    var words = p.w.pitch / {{ 32 // encoding.bits }}u + {{ encoding.extra_bytes // 4 }}u;
{% if encoding.group %}
    words += (p.w.pitch / {{ encoding.group }}u + 15u) / 16u * 4u;
{% endif %}
    return at / p.w.pitch * words;
}

fn tail_of(at: u32) -> u32 {
    return row_of(at) + p.w.pitch / {{ 32 // encoding.bits }}u;
}

fn row_scale(at: u32) -> f32 {
    return bitcast<f32>(w[tail_of(at)]);
}

{% if encoding.group %}
fn group_scale(at: u32) -> f32 {
    let group = at % p.w.pitch / {{ encoding.group }}u;
    let word = w[tail_of(at) + {{ encoding.extra_bytes // 4 }}u + group / 4u];
    let byte = (word >> (group % 4u * 8u)) & 255u;
    {% if codes == "MXFP8" %}
    return bitcast<f32>(byte << 23u);
    {% else %}
    // E4M3, without passing through an f16 that a device might flush to zero.
    let normal = bitcast<f32>(((byte & 127u) << 20u) + (120u << 23u));
    let magnitude = select(f32(byte & 7u) / 512.0, normal, (byte & 120u) != 0u);
    return select(magnitude, -magnitude, byte > 127u);
    {% endif %}
}
{% endif %}

{% if encoding.bits == 8 %}
fn code_bytes(at: u32) -> vec2u {
    let word = row_of(at) + at % p.w.pitch / 4u;
    return vec2u(w[word], w[word + 1u]);
}
{% else %}
// Four codes, for `at` a multiple of 4.
fn nibbles(at: u32) -> vec4u {
    let word = w[row_of(at) + at % p.w.pitch / 8u] >> (at % 8u * 4u);
    {% if encoding.high_nibble_first %}
    return (vec4u(word) >> vec4u(4u, 0u, 12u, 8u)) & vec4u(15u);
    {% else %}
    return (vec4u(word) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    {% endif %}
}
{% endif %}

// Numbers at..at+7 before the row's scale.
fn row_codes(at: u32) -> Octet {
{% if codes == "I8" %}
    let words = bitcast<vec2i>(code_bytes(at));
    let to_top = vec4u(24u, 16u, 8u, 0u);
    return Octet(
        vec4f((vec4i(words.x) << to_top) >> vec4u(24u)),
        vec4f((vec4i(words.y) << to_top) >> vec4u(24u)),
    );
{% elif codes == "I4" %}
    return Octet(vec4f(nibbles(at) ^ vec4u(8u)) - 8.0, vec4f(nibbles(at + 4u) ^ vec4u(8u)) - 8.0);
{% elif codes == "CODEBOOK4" %}
    return Octet(looked_up(at), looked_up(at + 4u));
{% elif codes == "NVFP4" %}
    return Octet(fp4(nibbles(at)), fp4(nibbles(at + 4u))) * group_scale(at);
{% elif codes == "MXFP8" %}
    return e4m3(code_bytes(at)) * group_scale(at);
{% elif codes == "F8_E4M3" %}
    return e4m3(code_bytes(at));
{% else %}
    return e5m2(code_bytes(at));
{% endif %}
}

{% if codes == "CODEBOOK4" %}
fn looked_up(at: u32) -> vec4f {
    let codebook = tail_of(at) + {{ encoding.extra_bytes // 4 - 16 }}u;
    let places = nibbles(at) + codebook;
    let levels = bitcast<vec4f>(vec4u(w[places.x], w[places.y], w[places.z], w[places.w]));
    return clamp(round(levels * group_scale(at)), vec4f(-127.0), vec4f(127.0));
}
{% elif codes == "NVFP4" %}
fn fp4(codes: vec4u) -> vec4f {
    let doubled = (vec4u(0xc8643210u) >> ((codes & vec4u(7u)) * 4u)) & vec4u(15u);
    return vec4f(doubled) * select(vec4f(0.5), vec4f(-0.5), codes > vec4u(7u));
}
{% endif %}

fn decode_as_stored(at: u32) -> Octet {
    return row_codes(at) * row_scale(at);
}

{% if encoding.rotation %}
// Rotates back one base-4 digit of the index at a time. It reads a whole group for each octet.
fn decode(at: u32) -> Octet {
    let first = at - at % {{ encoding.rotation }}u;
    var low = Octet();
    var high = Octet();
    for (var run = 0u; run < {{ encoding.rotation // 16 }}u; run++) {
        // A term is negative once for each pair of digits that add up to 3.
        let differing = run ^ ((at - first) / 16u);
        let sign = 1.0 - 2.0 * f32(countOneBits(differing & (differing >> 1u) & 5u) % 2u);
        low += row_codes(first + run * 16u) * sign;
        high += row_codes(first + run * 16u + 8u) * sign;
    }
    let total = low[0] + low[1] + high[0] + high[1];
    let a = total - 2.0 * select(low[1], high[1], at % 16u == 0u);
    let b = total - 2.0 * select(low[0], high[0], at % 16u == 0u);
    let turned = Octet(dot(a, vec4f(1.0)) - 2.0 * a.wzyx, dot(b, vec4f(1.0)) - 2.0 * b.wzyx);
    return turned * (row_scale(at) * {{ encoding.rotation ** -0.5 }});
}
{% else %}
fn decode(at: u32) -> Octet {
    return decode_as_stored(at);
}
{% endif %}
