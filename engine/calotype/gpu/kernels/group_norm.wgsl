// A whole group norm. A workgroup sums one slab of channels over all pixels of a batch item, and
// then normalises its share of those pixels: `shares` workgroups work out the same sums.
// A thread keeps to one octet of channels, which lies in one group or in two.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% set in_flight = range(2 * batch) %}
{% include "epilogue.wgsl" %}

var<workgroup> partial: array<vec4f, 256>;  // sums and sums of squares, of an octet's two groups

// The first group that an octet of the slab lies in, and how many of its channels do.
fn split_of(octet: u32) -> vec2u {
    let group = octet * 8u / p.group_size;
    return vec2u(group, (group + 1u) * p.group_size - octet * 8u);
}

fn gather(thread: u32, into: u32, among: u32) {
    workgroupBarrier();
    if thread < into {
        var total = partial[thread];
        for (var other = thread + into; other < among; other += into) {
            total += partial[other];
        }
        partial[thread] = total;
    }
}

// The mean, and the inverse of the deviation.
fn statistics(group: u32) -> vec2f {
    var total = vec2f();
    for (var octet = group * p.group_size / 8u; octet * 8u < (group + 1u) * p.group_size; octet++) {
        total += select(partial[octet].xy, partial[octet].zw, octet * 8u < group * p.group_size);
    }
    let means = total / (f32(p.pixels) * f32(p.group_size));
    let mean = means.x * p.centre;
    return vec2f(mean, inverseSqrt(abs(means.y - mean * mean) + p.eps));
}

fn work(group: u32, thread: u32) {
    let slabs = p.out.columns / 8u / p.octets;
    let top = group / slabs / p.shares * p.pixels;
    let column = (group % slabs * p.octets + thread % p.octets) * 8u;
    let lanes = 256u / p.octets;
    let lane = select(thread / p.octets, p.pixels, thread / p.octets >= lanes);
    var sums = Octet();
    var squares = Octet();
    for (var pixel = lane; pixel < p.pixels; pixel += {{ in_flight | length }}u * lanes) {
{% for n in in_flight %}
        let a{{ n }} = load_x(top + min(pixel + {{ n }}u * lanes, p.pixels - 1u), column) * f32(pixel + {{ n }}u * lanes < p.pixels);
{% endfor %}
{% for n in in_flight %}
        sums += a{{ n }};
        squares += product(a{{ n }}, a{{ n }});
{% endfor %}
    }
    let split = split_of(thread % p.octets);
    let first = first_of(splat(1.0), i32(split.y), 0.0);
    let second = splat(1.0) - first;
    partial[thread] = vec4f(
        sum_of(product(sums, first)), sum_of(product(squares, first)),
        sum_of(product(sums, second)), sum_of(product(squares, second)),
    );
    gather(thread, 8u * p.octets, lanes * p.octets);
    gather(thread, p.octets, 8u * p.octets);
    workgroupBarrier();
    let of_first = statistics(split.x);
    let of_second = statistics(split.x + u32(split.y < 8u));
    let mean = first * of_first.x + second * of_second.x;
    let scale = first * of_first.y + second * of_second.y;

    let start = group / slabs % p.shares * {{ batch }}u * lanes;
    for (var pixel = start + lane; pixel < p.pixels; pixel += p.shares * {{ batch }}u * lanes) {
        var normed = Batch();
        var places = Places();
{% for n in range(batch) %}
        let pixel{{ n }} = pixel + {{ n }}u * lanes;
        normed[{{ n }}] = product(load_x(top + min(pixel{{ n }}, p.pixels - 1u), column) - mean, scale);
        places[{{ n }}] = vec2u(select(p.rows, top + pixel{{ n }}, pixel{{ n }} < p.pixels), column);
{% endfor %}
        finish(normed, places, 0u);
    }
}

{{ entry(256) }}
