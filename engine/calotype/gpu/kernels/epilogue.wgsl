// + bias, activation, × gate, + residual, activation, for `batch` octets at once.
//
// Each stage asks for all its octets before using any, so that their latencies overlap.
{% set gated = gated | default(false) %}
{% set functions = dict(known.activations) if known is defined else {} %}
{# An activation as a constant, if it is known: its terms that are zero then cost nothing. #}
{% macro function(name) %}
{% if name in functions %}Activation(vec4f{{ functions[name][:4] }}, {{ functions[name][4:] | join(", ") }}){% else %}p.{{ name }}{% endif %}
{% endmacro %}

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
    let c = f.polynomial * -1.442695;
    var factor = vec4f(c.x);
    if any(c.zw != vec2f()) {
        factor += s * (c.y + s * (c.z + s * c.w));
    } else if c.y != 0.0 {
        factor += s * c.y;
    }
    let sigmoid = 1.0 / (1.0 + exp2(t * factor));
    if f.slope == 1.0 && f.height == 0.0 && f.floor == 0.0 {
        return x * sigmoid;
    }
    return (x * f.slope + f.height) * (sigmoid + f.floor);
}

fn activated(f: Activation, a: Octet) -> Octet {
    return Octet(activate(f, a[0]), activate(f, a[1]));
}

{% macro combine(name) %}
    {% set one_row = known is defined and name in known.one_row %}
    if {{ has(name) }} {
    {% for n in range(batch) %}
        var row{{ n }} = {{ "0u" if one_row else "min(places[%d].x, p.rows - 1u)" % n }};
        var column{{ n }} = select(0u, places[{{ n }}].y, places[{{ n }}].y < p.out.columns);
    {% endfor %}
        if {{ "false" if one_row else "p.%s.repeats != 1u" % name }} {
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
        a[{{ n }}] = activated({{ function(name) }}, a[{{ n }}]);
    {% endfor %}
    }
{% endmacro %}
{% if gated %}
// The first two stages, for a gated matmul. `finish` does the rest.
fn through_gates(values: Octet, gates: Octet, wanted: u32) -> Octet {
    let column = select(0u, wanted, wanted < p.out.columns);
    var a = gates;
    var b = values;
    if {{ has("bias") }} {
        a += load_bias(0u, p.out.columns + column);
        b += load_bias(0u, column);
    }
    return product(b, activated({{ function("first_activation") }}, a));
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
    if {{ known.ragged | lower if known is defined else "p.out.columns % 8u != 0u" }} {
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
    if wanted{{ n }} {
        out[at{{ n }} / 8u] = narrow(a[{{ n }}]);
    }
    peak = max(peak, select(0.0, peak_of(a[{{ n }}]), wanted{{ n }}));
{% endfor %}
    // Stored a second time, so that the usual case does not pay for the limit.
    if peak > LARGEST_HALF {
        report_overflow(peak);
{% for n in range(batch) %}
        if wanted{{ n }} {
            out[at{{ n }} / 8u] = narrow(within_half(a[{{ n }}]));
        }
{% endfor %}
    }
}
