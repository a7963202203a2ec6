{# The entry point of a kernel. Long dispatches are cut into ranges of workgroups. #}
{% macro entry(threads) %}
@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    work(p.first_group + id.x, thread);
}
{% endmacro %}
