// The first workgroups of a dispatch copy weights from pinned RAM while the others compute.
// A copy command would not overlap the dispatch: there is one queue, with barriers between.
{% set stride = prefetch_groups * threads %}
{% set loads = range(16) %}{# in flight for each thread, to hide the latency of the bus #}

@group(0) @binding({{ operands | length + 3 }}) var<storage, read> pinned: array<vec4u>;
@group(0) @binding({{ operands | length + 4 }}) var<storage, read_write> page: array<vec4u>;

fn prefetch(first: u32) {
    let count = arrayLength(&pinned);
    for (var at = first; at < count; at += {{ loads | length * stride }}u) {
{% for n in loads %}
        let at{{ n }} = select(at, at + {{ n * stride }}u, at + {{ n * stride }}u < count);
        let words{{ n }} = pinned[at{{ n }}];
{% endfor %}
{% for n in loads %}
        page[at{{ n }}] = words{{ n }};
{% endfor %}
    }
}
