// Flash attention in plain f32 arithmetic, 64 queries by 64 keys at a time, for heads of any width.
// A thread owns four queries: one octet of their scores, and every eighth octet of their output.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% include "scores.wgsl" %}
{% set outputs = range(tile.values // 64) %}

const PITCH = 65u;
// First [quad of 32 columns][query] and the same for the keys, then [quad of keys][query].
var<workgroup> staged: array<vec4f, 16u * PITCH>;
var<workgroup> values: array<vec4f, {{ 16 * tile.values // 4 }}>;  // [key][quad of the octet][octet]
var<workgroup> by_thread: array<vec4f, 128>;

fn stage_columns(share: Share, key: u32, first: u32, thread: u32) {
    let column = first + thread % 4u * 8u;
{% for above in (0, 32) %}
    {
        let row = thread / 4u + {{ above }}u;
        var query = Octet();
        var keys = Octet();
        if column < p.width {
            let query_row = share.query_row + min(share.first_query + row, p.rows - 1u);
            query = widen(x[index_x(query_row, share.head * p.width + column) / 8u]);
            keys = widen(w[index_w(share.key_row + min(key + row, p.keys - 1u), share.key_column + column) / 8u]);
        }
        let at = thread % 4u * 2u * PITCH;
        let key_at = at + 8u * PITCH + row % 8u * 8u + row / 8u;
        staged[at + row] = query[0];
        staged[at + row + PITCH] = query[1];
        staged[key_at] = keys[0];
        staged[key_at + PITCH] = keys[1];
    }
{% endfor %}
}

fn stage_values(share: Share, key: u32, thread: u32) {
    let row = share.key_row + min(key + thread / 8u, p.keys - 1u);
{% for o in outputs %}
    {
        let column = share.first_value + thread % 8u * 8u + {{ o * 64 }}u;
        var numbers = Octet();
        if column < p.width {
            numbers = widen(v[index_v(row, share.key_column + column) / 8u]);
        }
        let at = thread / 8u * {{ tile.values // 4 }}u + {{ o * 16 }}u + thread % 8u;
        values[at] = numbers[0];
        values[at + 8u] = numbers[1];
    }
{% endfor %}
}

fn work(group: u32, thread: u32) {
    let share = share_of(group);
    let down = thread / 8u;
    let across = thread % 8u;
    var top = vec4f(HIDDEN);
    var total = vec4f();
{% for i in range(4) %}{% for o in outputs %}
    var output{{ i }}_{{ o }} = Octet();
{% endfor %}{% endfor %}

    for (var key = 0u; key < p.keys; key += 64u) {
{% for i in range(4) %}
        var scores{{ i }} = Octet();
{% endfor %}
        for (var first = 0u; first < p.width; first += 32u) {
            workgroupBarrier();
            stage_columns(share, key, first, thread);
            workgroupBarrier();
            for (var at = 0u; at < min(p.width - first, 32u) / 4u * PITCH; at += PITCH) {
{% for j in range(8) %}
                let b{{ j }} = staged[at + 8u * PITCH + {{ j * 8 }}u + across];
{% endfor %}
{% for i in range(4) %}
                let a{{ i }} = staged[at + {{ i * 16 }}u + down];
    {% for c in "xyzw" %}
                scores{{ i }}[0] += a{{ i }}.{{ c }} * vec4f(b0.{{ c }}, b1.{{ c }}, b2.{{ c }}, b3.{{ c }});
                scores{{ i }}[1] += a{{ i }}.{{ c }} * vec4f(b4.{{ c }}, b5.{{ c }}, b6.{{ c }}, b7.{{ c }});
    {% endfor %}
{% endfor %}
            }
        }

        let my_key = key + across * 8u;
{% for i in range(4) %}
        scores{{ i }} = biased(scores{{ i }} * score_scale(), share.head, share.first_query + down + {{ i * 16 }}u, my_key);
        scores{{ i }} = first_of(scores{{ i }}, i32(p.keys) - i32(my_key), HIDDEN);
{% endfor %}
        by_thread[thread] = vec4f({% for i in range(4) %}largest_of(scores{{ i }}), {% endfor %});
        workgroupBarrier();
        let before = top;
{% for n in range(8) %}
        top = max(top, by_thread[down * 8u + {{ n }}u]);
{% endfor %}
        let factor = exp2(before - top);
{% for i in range(4) %}
        let weights{{ i }} = Octet(exp2(scores{{ i }}[0] - top[{{ i }}]), exp2(scores{{ i }}[1] - top[{{ i }}]));
        staged[across * 2u * PITCH + {{ i * 16 }}u + down] = weights{{ i }}[0];
        staged[(across * 2u + 1u) * PITCH + {{ i * 16 }}u + down] = weights{{ i }}[1];
    {% for o in outputs %}
        output{{ i }}_{{ o }} *= factor[{{ i }}];
    {% endfor %}
{% endfor %}
        total = total * factor + vec4f({% for i in range(4) %}sum_of(weights{{ i }}), {% endfor %});

        for (var first = 0u; first < min(p.keys - key, 64u); first += 16u) {
            workgroupBarrier();
            stage_values(share, key + first, thread);
            workgroupBarrier();
            for (var quad = 0u; quad < 4u; quad++) {
{% for i in range(4) %}
                let a{{ i }} = staged[(first / 4u + quad) * PITCH + {{ i * 16 }}u + down];
{% endfor %}
{% for n in range(4) %}{% for o in outputs %}
                {
                    let at = quad * {{ tile.values }}u + {{ n * tile.values // 4 + o * 16 }}u + across;
                    let b = Octet(values[at], values[at + 8u]);
    {% for i in range(4) %}
                    output{{ i }}_{{ o }} += b * a{{ i }}[{{ n }}];
    {% endfor %}
                }
{% endfor %}{% endfor %}
            }
        }
    }

    by_thread[thread] = total;
    workgroupBarrier();
    total = vec4f();
{% for n in range(8) %}
    total += by_thread[down * 8u + {{ n }}u];
{% endfor %}
{% for i in range(4) %}{% for o in outputs %}
    store_attended(share, share.first_query + down + {{ i * 16 }}u, across * 8u + {{ o * 64 }}u, output{{ i }}_{{ o }}, top[{{ i }}], total[{{ i }}]);
{% endfor %}{% endfor %}
}

{{ entry(128) }}
