// + bias, activation, × gate, + residual, activation, for `batch` octets at once.
//
// The stages are chosen at run time, so one compiled kernel serves every layer. Each stage asks
// for all its octets before using any, so that their latencies overlap.

alias Batch = array<Octet, {{ batch }}>;
alias Places = array<vec2u, {{ batch }}>;  // row, column

fn activate(f: Activation, x: vec4f) -> vec4f {
    let t = clamp(x, vec4f(-f.reach), vec4f(f.reach));
    let s = t * t;
    let c = f.polynomial;
    let odds = exp(-t * (c.x + s * (c.y + s * (c.z + s * c.w))));
    return (x * f.slope + f.height) * (1.0 / (1.0 + odds) + f.floor);
}

{% macro combine(name) %}
    if p.{{ name }}.columns != 0u {
    {% for n in range(batch) %}
        var row{{ n }} = min(places[{{ n }}].x, p.rows - 1u);
        var column{{ n }} = select(0u, places[{{ n }}].y, places[{{ n }}].y < p.out.columns);
    {% endfor %}
        if p.{{ name }}.repeats != 1u {
    {% for n in range(batch) %}
            row{{ n }} /= p.{{ name }}.repeats;
    {% endfor %}
        }
    {% if heads_share_a_gate is defined %}
        column0 %= p.{{ name }}.columns;
    {% endif %}
        var other = Batch();
        if p.{{ name }}.half != 0u {
    {% for n in range(batch) %}
            other[{{ n }}] = widen({{ name }}[index_{{ name }}(row{{ n }}, column{{ n }}) / 8u]) * p.{{ name }}.scale;
    {% endfor %}
        } else {
    {% for n in range(batch) %}
            other[{{ n }}] = single_{{ name }}(index_{{ name }}(row{{ n }}, column{{ n }}));
    {% endfor %}
        }
    {% for n in range(batch) %}
        {% if name == "gate" %}
        a[{{ n }}] = product(a[{{ n }}], other[{{ n }}]);
        {% else %}
        a[{{ n }}] += other[{{ n }}];
        {% endif %}
    {% endfor %}
    }
{% endmacro %}
{% macro activation(name) %}
    if p.{{ name }}.reach != 0.0 {
    {% for n in range(batch) %}
        a[{{ n }}] = Octet(activate(p.{{ name }}, a[{{ n }}][0]), activate(p.{{ name }}, a[{{ n }}][1]));
    {% endfor %}
    }
{% endmacro %}
// Places outside the output are dropped. `above` moves the rows, for the parts of a split sum.
fn finish(numbers: Batch, places: Places, above: u32) {
    var a = numbers;
{{ combine("bias") }}
{{ activation("first_activation") }}
{{ combine("gate") }}
{{ combine("residual") }}
{{ activation("last_activation") }}
{% for n in range(batch) %}
    if places[{{ n }}].x < p.rows && places[{{ n }}].y < p.out.columns {
        store(above + places[{{ n }}].x, places[{{ n }}].y, a[{{ n }}]);
    }
{% endfor %}
}
