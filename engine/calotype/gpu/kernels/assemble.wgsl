// Copies w into the output, decoding it. With nine taps, [input][tap] becomes [tap][input].
// If `folded`, it becomes [corner][tap][input] instead: see Window.folded.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% include "decode.wgsl" %}

{% if ragged %}
// Rows that do not begin on an octet are rare and small, so they go number by number.
fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    let row = item / octets;
    if row >= p.rows {
        return;
    }
    let column = item % octets * 8u;
    let per_tap = octets * 8u / p.taps;
    var numbers = Octet();
    for (var n = 0u; n < 8u; n++) {
        let source = (column % per_tap + n) * p.taps + column / per_tap;
        if source < p.w.columns {
            let at = p.w.offset + row * p.w.pitch + source;
            var decoded = decode(at / 8u * 8u);
            numbers[n / 4u][n % 4u] = decoded[at % 8u / 4u][at % 4u] * p.w.scale;
        }
    }
    store(row, column, numbers);
}
{% elif transposed %}
fn work(group: u32, thread: u32) {
    let inputs = p.w.columns / 9u;
    let item = group * 256u + thread;
    let row = item / (inputs / 8u);
    let input = item % (inputs / 8u) * 8u;
    if row >= p.rows {
        return;
    }
    {% for n in range(9) %}
    let a{{ n }} = decode(p.w.offset + row * p.w.pitch + input * 9u + {{ n * 8 }}u) * p.w.scale;
    {% endfor %}
    {% for tap in range(9) %}
    let tap{{ tap }} = Octet(
        {% for at in range(tap, 72, 9) %}
        a{{ at // 8 }}[{{ at % 8 // 4 }}][{{ at % 4 }}],
        {% endfor %}
    );
    {% endfor %}
    {% if folded %}
        {% set joined = (((0,), (1, 2)), ((0, 1), (2,))) %}{# taps on one stored pixel, by parity #}
        {% for n in range(16) %}
    store(row, {{ n }}u * inputs + input, Octet()
            {% for y in joined[n // 8][n // 2 % 2] %}{% for x in joined[n // 4 % 2][n % 2] %} + tap{{ 3 * y + x }}{% endfor %}{% endfor %});
        {% endfor %}
    {% else %}
        {% for tap in range(9) %}
    store(row, {{ tap }}u * inputs + input, tap{{ tap }});
        {% endfor %}
    {% endif %}
}
{% else %}
fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    let top = item / octets * 4u;
    let column = item % octets * 8u;
    {% for n in range(4) %}
    let a{{ n }} = decode(p.w.offset + min(top + {{ n }}u, p.rows - 1u) * p.w.pitch + column);
    {% endfor %}
    {% for n in range(4) %}
    if top + {{ n }}u < p.rows {
        store(top + {{ n }}u, column, a{{ n }} * p.w.scale);
    }
    {% endfor %}
}
{% endif %}

{{ entry(256) }}
