// x·cos + turned·sin, with the cosines in w and the sines in v.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

fn work(group: u32, thread: u32) {
    let item = group * 256u + thread;
    let row = item / (p.out.columns / 8u);
    let column = item % (p.out.columns / 8u) * 8u;
    if row >= p.rows {
        return;
    }
    let width = p.w.columns;
    let within = column % width;
    let a = load_x(row, column);
    let signs = vec4f(-1.0, 1.0, -1.0, 1.0);
    var turned = Octet(a[0].yxwz * signs, a[1].yxwz * signs);
    if p.interleaved == 0u {
        let partner = column - within + (within + width / 2u) % width;
        turned = load_x(row, partner) * select(1.0, -1.0, within < width / 2u);
    }
    let token = row % p.tokens;
    store(row, column, product(a, load_w(token, within)) + product(turned, load_v(token, within)));
}

{{ entry(256) }}
