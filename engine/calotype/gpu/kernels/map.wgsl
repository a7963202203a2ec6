// The epilogue alone, after adding up the `parts` of a split sum that are stacked in x.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set batch = 4 %}
{% include "epilogue.wgsl" %}

fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    let top = item / octets * 4u;
    let column = item % octets * 8u;
    if top >= p.rows {
        return;
    }
    var sums = Batch();
    var places = Places();
{% for n in range(4) %}
    places[{{ n }}] = vec2u(top + {{ n }}u, column);
    let row{{ n }} = min(top + {{ n }}u, p.rows - 1u);
{% endfor %}
    if {{ is_half("x") }} {
{% for n in range(4) %}
        sums[{{ n }}] = widen(x[index_x(row{{ n }}, column) / 8u]) * p.x.scale;
{% endfor %}
    } else {
        for (var part = 0u; part < p.parts; part++) {
{% for n in range(4) %}
            sums[{{ n }}] += single_x(index_x(part * p.rows + row{{ n }}, column));
{% endfor %}
        }
    }
    finish(sums, places, 0u);
}

{{ entry(256) }}
