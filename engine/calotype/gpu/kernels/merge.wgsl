// Joins attention over two ranges of keys. Each ends in an octet a head: log2 of its total weight.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

fn work(group: u32, thread: u32) {
    let item = group * 256u + thread;
    let row = item / (p.out.columns / 8u);
    let column = item % (p.out.columns / 8u) * 8u;
    if row >= p.rows {
        return;
    }
    let end = p.x.columns / (p.width + 8u) * p.width;
    let at = select(column, end + column / p.width * 8u, column < end);
    let logs = vec2f(number_x(row, at), number_w(row, at));
    let top = max(logs.x, logs.y);
    let weights = exp2(logs - top);
    let total = weights.x + weights.y;
    if column < end {
        store(row, column, (load_x(row, column) * weights.x + load_w(row, column) * weights.y) * (1.0 / total));
    } else {
        store(row, column, splat(top + log2(total)));
    }
}

{{ entry(256) }}
