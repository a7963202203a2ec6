// One row of x times eight rows of w, which is decoded on the way: 32 threads a row of w.
// If w is stored rotated, so is x.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% include "decode.wgsl" %}
{% set batch = 1 %}
{% include "epilogue.wgsl" %}

var<workgroup> partial: array<f32, 256>;

fn work(group: u32, thread: u32) {
    let row = group % p.rows;
    let column = group / p.rows * 8u;
    let first = p.w.offset + min(column + thread / 32u, p.out.columns - 1u) * p.w.pitch;
    var sums = Octet();
    for (var k = thread % 32u * 8u; k < p.x.columns; k += 256u) {
        sums += product(load_x(row, k), decode_as_stored(first + k));
    }
    partial[thread % 32u * 8u + thread / 32u] = sum_of(sums) * p.w.scale;
    workgroupBarrier();
    if thread == 0u {
        var total = Octet();
        for (var at = 0u; at < 256u; at += 8u) {
            total += Octet({% for n in range(8) %}partial[at + {{ n }}u], {% endfor %});
        }
        finish(Batch(total), Places(vec2u(row, column)), 0u);
    }
}

{{ entry(256) }}
