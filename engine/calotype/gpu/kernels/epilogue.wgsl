// + bias, activation, × gate, + residual, activation, for `batch` octets at once.
//
// Each stage asks for all its octets before using any, so that their latencies overlap.
{% set gated = gated | default(false) %}

alias Batch = array<Octet, {{ batch }}>;
alias Places = array<vec2u, {{ batch }}>;  // row, column

fn activate(f: Activation, x: vec4f) -> vec4f {
    let t = clamp(x, vec4f(-f.reach), vec4f(f.reach));
{% if mish is defined %}
    if f.polynomial.x == 0.0 {
        let n = exp(t) * (exp(t) + 2.0);
        return x * (n / (n + 2.0));
    }
{% endif %}
    let s = t * t;
    let c = f.polynomial;
    let odds = exp(-t * (c.x + s * (c.y + s * (c.z + s * c.w))));
    return (x * f.slope + f.height) * (1.0 / (1.0 + odds) + f.floor);
}

{% macro combine(name) %}
    if {{ has(name) }} {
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
        if p.{{ name }}.columns < p.out.columns {
        {% for n in range(batch) %}
            column{{ n }} %= p.{{ name }}.columns;
        {% endfor %}
        }
    {% endif %}
        var other = Batch();
        if {{ is_half(name) }} {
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
    if {{ has(name) }} {
    {% for n in range(batch) %}
        a[{{ n }}] = Octet(activate(p.{{ name }}, a[{{ n }}][0]), activate(p.{{ name }}, a[{{ n }}][1]));
    {% endfor %}
    }
{% endmacro %}
{% if gated %}
// The first two stages, for a gated product. `finish` does the rest.
fn through_gates(values: Octet, gates: Octet, wanted: u32) -> Octet {
    let column = select(0u, wanted, wanted < p.out.columns);
    var a = gates;
    var b = values;
    if {{ has("bias") }} {
        a += load_bias(0u, p.out.columns + column);
        b += load_bias(0u, column);
    }
    return product(b, Octet(activate(p.first_activation, a[0]), activate(p.first_activation, a[1])));
}

{% endif %}
// Places outside the output are dropped. `above` moves the rows, for the parts of a split sum.
fn finish(numbers: Batch, places: Places, above: u32) {
    var a = numbers;
{% if not gated %}
{{ combine("bias") }}
{{ activation("first_activation") }}
{% endif %}
{{ combine("gate") }}
{{ combine("residual") }}
{{ activation("last_activation") }}

    // As `store` does, but with each decision taken once for the whole batch.
    if p.out.columns % 8u != 0u {
{% for n in range(batch) %}
        a[{{ n }}] = padded(a[{{ n }}], places[{{ n }}].y);
{% endfor %}
    }
{% for n in range(batch) %}
    let wanted{{ n }} = all(places[{{ n }}] < vec2u(p.rows, p.out.columns));
    let at{{ n }} = index_out(above + places[{{ n }}].x, places[{{ n }}].y);
{% endfor %}
    if !{{ is_half("out") }} {
{% for n in range(batch) %}
        if wanted{{ n }} {
            store_single(at{{ n }}, a[{{ n }}]);
        }
{% endfor %}
        return;
    }
    var peak = 0.0;
{% for n in range(batch) %}
    a[{{ n }}] *= p.out.scale;
    peak = max(peak, select(0.0, peak_of(a[{{ n }}]), wanted{{ n }}));
{% endfor %}
    if peak > LARGEST_HALF {
        report_overflow(peak);
{% for n in range(batch) %}
        a[{{ n }}] = within_half(a[{{ n }}]);
{% endfor %}
    }
{% for n in range(batch) %}
    if wanted{{ n }} {
        out[at{{ n }} / 8u] = narrow(a[{{ n }}]);
    }
{% endfor %}
}
