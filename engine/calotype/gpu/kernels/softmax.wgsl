// The softmax of each row of x × scale, by one workgroup.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

const LOWEST = -1e36;

var<workgroup> partial: array<vec2f, 256 + 16>;  // the largest score, and the total weight below it

fn scores_at(row: u32, column: u32) -> Octet {
    let scores = load_x(row, select(0u, column, column < p.x.columns)) * (p.scale * 1.442695);
    return first_of(scores, i32(p.x.columns) - i32(column), LOWEST);
}

fn weights_of(scores: Octet, top: f32) -> Octet {
    return Octet(exp2(scores[0] - top), exp2(scores[1] - top));
}

fn joined(a: vec2f, b: vec2f) -> vec2f {
    let top = max(a.x, b.x);
    return vec2f(top, a.y * exp2(a.x - top) + b.y * exp2(b.x - top));
}

fn sixteen_from(first: u32) -> vec2f {
    var all = partial[first];
    for (var n = 1u; n < 16u; n++) {
        all = joined(all, partial[first + n]);
    }
    return all;
}

fn work(row: u32, thread: u32) {
    var all = vec2f(LOWEST, 0.0);
    for (var column = thread * 8u; column < p.x.columns; column += 8192u) {
{% for ahead in range(0, 8192, 2048) %}{# four loads in flight #}
        let scores{{ ahead }} = scores_at(row, column + {{ ahead }}u);
{% endfor %}
        let top = max(max(largest_of(scores0), largest_of(scores2048)), max(largest_of(scores4096), largest_of(scores6144)));
        all = joined(all, vec2f(top, sum_of(Octet(){% for ahead in range(0, 8192, 2048) %} + weights_of(scores{{ ahead }}, top){% endfor %})));
    }
    partial[thread] = all;
    workgroupBarrier();
    if thread < 16u {
        partial[256u + thread] = sixteen_from(thread * 16u);
    }
    workgroupBarrier();
    all = sixteen_from(256u);
    for (var column = thread * 8u; column < p.x.columns; column += 2048u) {
        store(row, column, weights_of(scores_at(row, column), all.x) * (1.0 / all.y));
    }
}

{{ entry(256) }}
