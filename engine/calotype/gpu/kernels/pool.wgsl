// Sums of x's rows, in parts that are stacked in the output. If `weighted`, a thread makes eight:
// by eight columns of w, over the same head of x.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set together = 8 if weighted else 1 %}

fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    let top = item / octets * {{ together }}u;
    let column = item % octets * 8u;
    if top >= p.rows {
        return;
    }
    let each = p.rows / p.parts;
    let head = top % each / p.out.columns * p.out.columns;
{% for n in range(together) %}
    var sums{{ n }} = Octet();
{% endfor %}
    for (var pixel = top / each; pixel < p.pixels; pixel += p.parts) {
        let a = load_x(pixel, head + column);
{% if weighted %}
        let factors = load_w(pixel, top % each);
{% endif %}
{% for n in range(together) %}
        sums{{ n }} += a{{ " * factors[%d][%d]" % (n // 4, n % 4) if weighted }};
{% endfor %}
    }
{% for n in range(together) %}
    store(top + {{ n }}u, column, sums{{ n }} * p.scale);
{% endfor %}
}

{{ entry(256) }}
