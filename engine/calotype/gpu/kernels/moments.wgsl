// Sums and sums of squares of 64 columns over one chunk of a batch item's rows.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

var<workgroup> partial: array<Octet, 512>;

fn work(group: u32, thread: u32) {
    let blocks = (p.x.columns + 63u) / 64u;
    let chunk = group / blocks;
    let column = group % blocks * 64u + thread % 8u * 8u;
    let length = (p.pixels + p.chunks - 1u) / p.chunks;
    let first = chunk % p.chunks * length;
    var sums = Octet();
    var squares = Octet();
    if column < p.x.columns {
        let end = min(first + length, p.pixels);
        for (var pixel = first + thread / 8u; pixel < end; pixel += 128u) {
{% for n in range(0, 128, 32) %}{# four loads in flight #}
            let a{{ n }} = load_x(chunk / p.chunks * p.pixels + min(pixel + {{ n }}u, end - 1u), column) * f32(pixel + {{ n }}u < end);
{% endfor %}
{% for n in range(0, 128, 32) %}
            sums += a{{ n }};
            squares += product(a{{ n }}, a{{ n }});
{% endfor %}
        }
    }
    partial[thread] = sums;
    partial[thread + 256u] = squares;
    workgroupBarrier();
    if thread < 16u && column < p.x.columns {
        let place = column + thread / 8u * p.out.columns / 2u;
        var total = Octet();
        if p.carry.columns != 0u {
            total = load_carry(chunk, place);
        }
        for (var lane = 0u; lane < 256u; lane += 8u) {
            total += partial[thread / 8u * 256u + lane + thread % 8u];
        }
        store(chunk, place, total);
    }
}

{{ entry(256) }}
