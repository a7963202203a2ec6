// Group norm's scale and shift for one octet of channels, from the moments in x.
// 32 threads a channel add up its whole group. w and v are the norm's weight and bias.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

var<workgroup> partial: array<vec2f, 256>;
var<workgroup> results: array<vec2f, 8>;

fn work(group: u32, thread: u32) {
    let padded = p.out.columns / 2u;
    let item = group / (padded / 8u);
    let column = group % (padded / 8u) * 8u;
    let channel = min(column + thread / 32u, p.w.columns - 1u);
    let first = channel / p.group_size * p.group_size;
    var sums = vec2f();
    let count = p.chunks * p.group_size;
    for (var done = thread % 32u; done < count; done += 256u) {
{% for ahead in range(0, 256, 32) %}{# sixteen loads in flight #}
        let n{{ ahead }} = min(done + {{ ahead }}u, count - 1u);
        let at{{ ahead }} = index_x(item * p.chunks + n{{ ahead }} / p.group_size, first + n{{ ahead }} % p.group_size);
        let bits{{ ahead }} = vec2u(x[at{{ ahead }} / 4u][at{{ ahead }} % 4u], x[(at{{ ahead }} + padded) / 4u][at{{ ahead }} % 4u]);
{% endfor %}
{% for ahead in range(0, 256, 32) %}
        sums += select(vec2f(), bitcast<vec2f>(bits{{ ahead }}), done + {{ ahead }}u < count);
{% endfor %}
    }
    partial[thread] = sums;
    workgroupBarrier();
    if thread % 32u == 0u {
        for (var lane = 1u; lane < 32u; lane++) {
            sums += partial[thread + lane];
        }
        let means = sums / (f32(p.pixels) * f32(p.group_size));
        let mean = means.x * p.centre;
        let scale = number_w(0u, channel) * inverseSqrt(abs(means.y - mean * mean) + p.eps);
        results[thread / 32u] = vec2f(scale, number_v(0u, channel) - mean * scale);
    }
    workgroupBarrier();
    if thread < 2u {
        store(item, thread * padded + column, Octet({% for n in range(8) %}results[{{ n }}][thread], {% endfor %}));
    }
}

{{ entry(256) }}
