// x·cos + turned·sin, with the cosines in w and the sines in v. With a `gain`, each head is first
// given an RMS norm. A thread does the same octet of four heads, which share their angles.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set heads = range(4) %}

var<workgroup> squares: array<vec4f, 256>;

fn four_heads(row: u32, columns: vec4u) -> array<Octet, 4> {
    if {{ is_half("x") }} {
        return array({% for n in heads %}widen(x[index_x(row, columns[{{ n }}]) / 8u]) * p.x.scale, {% endfor %});
    }
    return array({% for n in heads %}single_x(index_x(row, columns[{{ n }}])), {% endfor %});
}

fn gain_of(within: u32) -> Octet {
    if !{{ has("gain") }} {
        return splat(1.0);
    }
    return load_gain(0u, within);
}

fn work(group: u32, thread: u32) {
    let width = p.w.columns;
    let lanes = width / 8u;
    let heads = p.out.columns / width;
    let fours = (heads + 3u) / 4u;
    let item = group * (256u / lanes) + thread / lanes;
    let wanted = item / fours < p.rows && thread / lanes < 256u / lanes;
    let row = min(item / fours, p.rows - 1u);
    let my_heads = item % fours * 4u + vec4u(0u, 1u, 2u, 3u);
    let lefts = min(my_heads, vec4u(heads - 1u)) * width;
    let within = thread % lanes * 8u;

    let a = four_heads(row, lefts + within);
    let cos = product(load_w(row % p.tokens, within), gain_of(within));
    var sin = load_v(row % p.tokens, within);
    var turned = array<Octet, 4>();
    if {{ interleaved | lower }} {
        let signs = vec4f(-1.0, 1.0, -1.0, 1.0);
        sin = product(sin, Octet(gain_of(within)[0].yxwz * signs, gain_of(within)[1].yxwz * signs));
{% for n in heads %}
        turned[{{ n }}] = Octet(a[{{ n }}][0].yxwz, a[{{ n }}][1].yxwz);
{% endfor %}
    } else {
        let partner = (within + width / 2u) % width;
        sin = product(sin, gain_of(partner)) * select(1.0, -1.0, within < width / 2u);
        turned = four_heads(row, lefts + partner);
    }

    var scales = vec4f(1.0);
    if {{ has("gain") }} {
        squares[thread] = vec4f({% for n in heads %}sum_of(product(a[{{ n }}], a[{{ n }}])), {% endfor %});
        workgroupBarrier();
        var total = vec4f();
        let first = thread - thread % lanes;
        let end = min(first + lanes, 256u);
        for (var other = first; other < end; other += 4u) {
{% for n in range(4) %}
            total += select(vec4f(), squares[min(other + {{ n }}u, end - 1u)], other + {{ n }}u < end);
{% endfor %}
        }
        scales = inverseSqrt(total / f32(width) + p.eps);
    }
{% for n in heads %}
    if wanted && my_heads[{{ n }}] < heads {
        store(row, lefts[{{ n }}] + within, (product(a[{{ n }}], cos) + product(turned[{{ n }}], sin)) * scales[{{ n }}]);
    }
{% endfor %}
}

{{ entry(256) }}
