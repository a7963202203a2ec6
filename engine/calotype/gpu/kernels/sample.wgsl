// Reads the image x at the places in w, moved by the offsets in v. x holds rows from `first_row`.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

fn pixel(wanted: vec2i, column: u32) -> Octet {
    let size = vec2i(i32(p.height), i32(p.width));
    let at = clamp(wanted, vec2i(), size - 1);
    let row = u32(at.x * size.y + at.y) - p.first_row;
    if row >= p.source_rows || (p.border == 0u && any(at != wanted)) {
        return Octet();
    }
    return load_x(row, column);
}

fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    let row = item / octets;
    if row >= p.rows {
        return;
    }
    let column = item % octets * 8u;
    let tap = column / p.x.columns;
    let channel = column % p.x.columns;
    var place = vec2f(number_w(row, 0u), number_w(row, 1u)) + vec2f(vec2u(tap / p.side, tap % p.side));
{% if whole %}
    var numbers = pixel(vec2i(place), channel);
{% else %}
    if {{ has("v") }} {
        place += vec2f(number_v(row, 2u * tap), number_v(row, 2u * tap + 1u));
    }
    place = clamp(place, vec2f(-1.0), vec2f(f32(p.height), f32(p.width)));
    let at = vec2i(floor(place));
    let far = place - floor(place);
    let near = 1.0 - far;
    let above = pixel(at, channel) * near.y + pixel(at + vec2i(0, 1), channel) * far.y;
    let below = pixel(at + vec2i(1, 0), channel) * near.y + pixel(at + 1, channel) * far.y;
    var numbers = above * near.x + below * far.x;
{% endif %}
    if {{ has("gains") }} {
        numbers *= number_gains(row, tap);
    }
    if {{ has("carry") }} {
        numbers += load_carry(row, column);
    }
    store(row, column, numbers);
}

{{ entry(256) }}
