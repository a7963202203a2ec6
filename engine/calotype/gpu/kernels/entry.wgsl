{# The entry point of a kernel. Long dispatches are cut into ranges of workgroups. #}
{% macro entry(threads, shape=none) %}
@compute @workgroup_size({{ threads }}){{ " @subgroup_size(%d)" % shape.lanes if shape and shape.pinned }}
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    work(p.first_group + id.x, thread);
}
{% endmacro %}
