// A 3×3 convolution of each channel by itself. w holds each tap's channels in turn.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set batch = 1 %}
{% include "epilogue.wgsl" %}

fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    let row = item / octets;
    let column = item % octets * 8u;
    if row >= p.rows {
        return;
    }
    let line = row / p.width;
    let pixel = vec2u(row % p.width, line % p.output_lines + p.first_output_line);
    let above = line / p.output_lines * p.stored_lines - p.first_stored_line;
    var sums = Octet();
{% for tap in range(9) %}
    {
        // A tap in the padding reads the middle and counts for nothing, so that no load waits.
        let wanted = pixel + vec2u({{ tap % 3 }}u, {{ tap // 3 }}u) - 1u;
        let inside = all(wanted < vec2u(p.width, p.height));
        let seen = select(pixel, wanted, inside);
        let factors = load_w(0u, {{ tap * 8 }}u * octets + column) * f32(inside);
        sums += product(load_x((above + seen.y) * p.width + seen.x, column), factors);
    }
{% endfor %}
    finish(Batch(sums), Places(vec2u(row, column)), 0u);
}

{{ entry(256) }}
