// decode(at): numbers at..at+7 of w, unscaled, for `at` a multiple of 8. One branch an encoding.
// decode_as_stored(at): the same, but still rotated if w is.
{% set name = encoding.name %}

{% if "F8" in name or name == "MXFP8" %}
// Each byte becomes the top of an f16.
fn fp8_tops(bytes: vec2u) -> vec4u {
    let pairs = bytes.xxyy >> vec4u(0u, 16u, 0u, 16u);
    return ((pairs & vec4u(0xffu)) << vec4u(8u)) | ((pairs & vec4u(0xff00u)) << vec4u(16u));
}

fn e5m2(bytes: vec2u) -> Octet {
    return widen(fp8_tops(bytes));
}

fn e4m3(bytes: vec2u) -> Octet {
    let tops = fp8_tops(bytes);
    return widen((tops & vec4u(0x80008000u)) | ((tops & vec4u(0x7f007f00u)) >> vec4u(1u))) * 256.0;
}
{% endif %}

{% if encoding.by_rows %}
{% include "decode_rows.wgsl" %}
{% elif encoding.block_size > 1 %}
// Blocks are aligned to two bytes only.
fn eight_bytes(byte: u32) -> vec2u {
    let low = vec2u(w[byte / 4u], w[byte / 4u + 1u]);
    {% if encoding.block_bytes % 4 %}
    let shifted = (low >> vec2u(16u)) | (vec2u(low.y, w[byte / 4u + 2u]) << vec2u(16u));
    return select(low, shifted, byte % 4u != 0u);
    {% else %}
    return low;
    {% endif %}
}

fn byte_at(byte: u32) -> u32 {
    return (w[byte / 4u] >> (byte % 4u * 8u)) & 255u;
}

fn half_at(byte: u32) -> f32 {
    return unpack2x16float(w[byte / 4u] >> (byte % 4u * 8u)).x;
}

// `width` bits from each of eight bytes.
fn bits(byte: u32, shift: u32, width: u32) -> vec2u {
    return (eight_bytes(byte) >> vec2u(shift)) & vec2u(0x01010101u * ((1u << width) - 1u));
}

// Each bit of one byte in a byte of its own.
fn spread(byte: u32) -> vec2u {
    return (vec2u(byte & 15u, byte >> 4u) * 0x00204081u) & vec2u(0x01010101u);
}

fn scaled(codes: vec2u, scale: f32, offset: f32) -> Octet {
    let shifts = vec4u(0u, 8u, 16u, 24u);
    return Octet(
        vec4f((vec4u(codes.x) >> shifts) & vec4u(255u)) * scale + offset,
        vec4f((vec4u(codes.y) >> shifts) & vec4u(255u)) * scale + offset,
    );
}

fn centred(codes: vec2u, scale: f32, centre: f32) -> Octet {
    return scaled(codes, 1.0, -centre) * scale;
}

// Sixteen bytes hold 32 codes: the low halves first.
fn nibbles(byte: u32, i: u32) -> vec2u {
    return bits(byte + i % 16u, i % 32u / 16u * 4u, 4u);
}

    {% if name.startswith("IQ4") %}
// The sixteen levels of the non-linear formats, each plus 128.
fn levels(codes: vec2u) -> vec2u {
    var result = vec2u();
        {% for shift in (0, 8, 16, 24) %}
    {
        let code = codes >> vec2u({{ shift }}u);
        let upper = (code & vec2u(4u)) != vec2u();
        let word = select(
            select(vec2u(0x3f2d1801u), vec2u(0x766a5d4fu), upper),
            select(vec2u(0xa6998d81u), vec2u(0xf1d9c5b5u), upper),
            (code & vec2u(8u)) != vec2u(),
        );
        result |= ((word >> ((code & vec2u(3u)) * 8u)) & vec2u(255u)) << vec2u({{ shift }}u);
    }
        {% endfor %}
    return result;
}
    {% endif %}

fn decode(at: u32) -> Octet {
    let block = at / {{ encoding.block_size }}u * {{ encoding.block_bytes }}u;
    let i = at % {{ encoding.block_size }}u;
    {% if name == "Q8_0" %}
    return centred(eight_bytes(block + 2u + i) ^ vec2u(0x80808080u), half_at(block), 128.0);
    {% elif name == "Q4_0" %}
    return centred(nibbles(block + 2u, i), half_at(block), 8.0);
    {% elif name == "Q4_1" %}
    return scaled(nibbles(block + 4u, i), half_at(block), half_at(block + 2u));
    {% elif name == "Q5_0" %}
    let codes = nibbles(block + 6u, i) + spread(byte_at(block + 2u + i / 8u)) * 16u;
    return centred(codes, half_at(block), 16.0);
    {% elif name == "Q5_1" %}
    let codes = nibbles(block + 8u, i) + spread(byte_at(block + 4u + i / 8u)) * 16u;
    return scaled(codes, half_at(block), half_at(block + 2u));
    {% elif name == "IQ4_NL" %}
    return centred(levels(nibbles(block + 2u, i)), half_at(block), 128.0);
    {% elif name == "IQ4_XS" %}
    let part = i / 32u;
    let low = (byte_at(block + 4u + part / 2u) >> (part % 2u * 4u)) & 15u;
    let high = (byte_at(block + 2u + part / 4u) >> (part % 4u * 2u)) & 3u;
    let scale = half_at(block) * (f32(low + high * 16u) - 32.0);
    return centred(levels(nibbles(block + 8u + part * 16u, i)), scale, 128.0);
    {% elif name == "Q2_K" %}
    let codes = bits(block + 16u + i / 128u * 32u + i % 32u, i % 128u / 32u * 2u, 2u);
    let pair = byte_at(block + i / 16u);
    let offset = -half_at(block + 82u) * f32(pair >> 4u);
    return scaled(codes, half_at(block + 80u) * f32(pair & 15u), offset);
    {% elif name == "Q3_K" %}
    let codes = bits(block + 32u + i / 128u * 32u + i % 32u, i % 128u / 32u * 2u, 2u)
        + bits(block + i % 32u, i / 32u, 1u) * 4u;
    let part = i / 16u;
    let low = (byte_at(block + 96u + part % 8u) >> (part / 8u * 4u)) & 15u;
    let high = (byte_at(block + 104u + part % 4u) >> (part / 4u * 2u)) & 3u;
    return centred(codes, half_at(block + 108u) * (f32(low + high * 16u) - 32.0), 4.0);
    {% elif name in ("Q4_K", "Q5_K") %}
    let part = i / 32u;
    let shifts = vec3u(part % 4u * 8u);
    let packed = vec3u(w[block / 4u + 1u], w[block / 4u + 2u], w[block / 4u + 3u]) >> shifts;
    let late = ((packed.zz >> vec2u(0u, 4u)) & vec2u(15u)) | ((packed.xy >> vec2u(2u)) & vec2u(48u));
    let pair = vec2f(select(late, packed.xy & vec2u(63u), part < 4u)) * unpack2x16float(w[block / 4u]);
    let first = block + {{ encoding.block_bytes - 128 }}u;
    var codes = bits(first + part / 2u * 32u + i % 32u, part % 2u * 4u, 4u);
        {% if name == "Q5_K" %}
    codes += bits(block + 16u + i % 32u, part, 1u) * 16u;
        {% endif %}
    return scaled(codes, pair.x, -pair.y);
    {% elif name == "Q6_K" %}
    let codes = bits(block + i / 128u * 64u + i % 64u, i % 128u / 64u * 4u, 4u)
        + bits(block + 128u + i / 128u * 32u + i % 32u, i % 128u / 32u * 2u, 2u) * 16u;
    let scale = f32(byte_at(block + 192u + i / 16u) ^ 128u) - 128.0;
    return centred(codes, half_at(block + 208u) * scale, 32.0);
    {% endif %}
}
{% else %}
fn decode(at: u32) -> Octet {
    {% if name == "F32" %}
    return Octet(bitcast<vec4f>(w[at / 4u]), bitcast<vec4f>(w[at / 4u + 1u]));
    {% elif name == "F16" %}
    return widen(w[at / 8u]);
    {% elif name == "BF16" %}
    let pairs = w[at / 8u];
    let shifts = vec4u(16u, 0u, 16u, 0u);
    let top = vec4u(0xffff0000u);
    return Octet(bitcast<vec4f>((pairs.xxyy << shifts) & top), bitcast<vec4f>((pairs.zzww << shifts) & top));
    {% elif name == "F8_E4M3" %}
    return e4m3(vec2u(w[at / 4u], w[at / 4u + 1u]));
    {% else %}
    return e5m2(vec2u(w[at / 4u], w[at / 4u + 1u]));
    {% endif %}
}
{% endif %}

{% if not encoding.by_rows %}
fn decode_as_stored(at: u32) -> Octet {
    return decode(at);
}
{% endif %}
