{# The entry point of a kernel. Long dispatches are cut into ranges of workgroups. #}
{% macro entry(threads, shape=none) %}
{% if prefetch_groups is defined %}
{% include "prefetch.wgsl" %}
{% endif %}
@compute @workgroup_size({{ threads }}){{ " @subgroup_size(%d)" % shape.lanes if shape and shape.pinned }}
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
{% if prefetch_groups is defined %}
    if id.x < {{ prefetch_groups }}u {
        prefetch(id.x * {{ threads }}u + thread);
        return;
    }
    work(p.first_group + id.x - {{ prefetch_groups }}u, thread);
{% else %}
    work(p.first_group + id.x, thread);
{% endif %}
}
{% endmacro %}
