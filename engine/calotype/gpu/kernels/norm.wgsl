// Layer or RMS norm of each run of `width` columns, by `lanes` threads a run.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set batch = 1 %}
{% set heads_share_a_gate = true %}
{% include "epilogue.wgsl" %}

var<workgroup> partial: array<vec2f, 256>;

fn work(group: u32, thread: u32) {
    let runs = p.out.columns / p.width;
    let run = (group * 256u + thread) / p.lanes;
    let row = min(run / runs, p.rows - 1u);
    let left = run % runs * p.width;
    let lane = thread % p.lanes;

    // Measured from the first number, the sums do not cancel when the mean is large.
    let origin = splat(number_x(row, left) * p.centre);
    var sums = vec2f();
    for (var column = lane * 8u; column < p.width; column += p.lanes * 8u) {
        let a = first_of(load_x(row, left + column) - origin, i32(p.width - column), 0.0);
        sums += vec2f(sum_of(a), dot(a[0], a[0]) + dot(a[1], a[1]));
    }
    partial[thread] = sums;
    workgroupBarrier();
    if lane < 8u {
        for (var other = 8u; other < p.lanes; other += 8u) {
            sums += partial[thread + other];
        }
        partial[thread] = sums;
    }
    workgroupBarrier();
    sums = vec2f();
    for (var other = 0u; other < min(p.lanes, 8u); other++) {
        sums += partial[thread - lane + other];
    }
    let mean = sums.x / f32(p.width) * p.centre;
    let scale = inverseSqrt(abs(sums.y / f32(p.width) - mean * mean) + p.eps);

    for (var column = lane * 8u; column < p.width; column += p.lanes * 8u) {
        let normed = (load_x(row, left + column) - origin - splat(mean)) * scale;
        finish(Batch(normed), Places(vec2u(run / runs, left + column)), 0u);
    }
}

{{ entry(256) }}
