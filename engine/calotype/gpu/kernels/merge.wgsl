// Joins attention over ranges of keys: the `parts` that are stacked in x, and perhaps w.
// Each ends in an octet a head: log2 of its total weight.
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
    var top = number_x(row, at);
    for (var part = 1u; part < p.parts; part++) {
        top = max(top, number_x(part * p.rows + row, at));
    }
    var total = 0.0;
    var sums = Octet();
    if {{ has("w") }} {
        top = max(top, number_w(row, at));
        total = exp2(number_w(row, at) - top);
        sums = load_w(row, column) * total;
    }
    for (var part = 0u; part < p.parts; part++) {
        let weight = exp2(number_x(part * p.rows + row, at) - top);
        total += weight;
        sums += load_x(part * p.rows + row, column) * weight;
    }
    if column < end {
        store(row, column, sums * (1.0 / total));
    } else {
        store(row, column, splat(top + log2(total)));
    }
}

{{ entry(256) }}
