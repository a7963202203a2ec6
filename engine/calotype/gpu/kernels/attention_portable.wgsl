// Flash attention in plain f32 arithmetic, for heads of any width.
// A thread owns a block of queries: one octet of their scores, and some octets of their output.
{% from "entry.wgsl" import entry %}
{% set block = tile.block_queries %}
{% set downs, acrosses = tile.queries // block, tile.keys // 8 %}
{% set threads = downs * acrosses %}
{% set fours = range(block // 4) %}
{% set outputs = range(tile.values // tile.keys) %}
{% set value_octets = tile.values // 8 %}
{% set keys_each = 16 // acrosses %}{# that a thread adds to a slice of the weights #}
{% set weight_pitch = tile.queries // 4 + 2 %}
{% set values_at = 16 * weight_pitch %}
{% set other_cells = values_at + 16 * 2 * value_octets %}
{% include "prelude.wgsl" %}
{% include "scores.wgsl" %}
{% include "blocks.wgsl" %}

var<private> output: array<array<Octet, {{ outputs | length }}>, {{ block }}>;
var<private> top: array<vec4f, {{ fours | length }}>;
var<private> total: array<vec4f, {{ fours | length }}>;  // of this thread's keys

// Where a thread leaves one number for each of its first four queries.
fn cell_of(thread: u32) -> u32 {
    return across_of(thread) * {{ weight_pitch }}u + down_of(thread);
}

{# Gives each thread `operation` over what all the threads of its queries hold in `name`. #}
{% macro across_threads(name, operation) %}
    workgroupBarrier();
    {% for f in fours %}
    staged[cell_of(thread) + {{ f * downs }}u] = {{ name }}[{{ f }}];
    {% endfor %}
    workgroupBarrier();
    {% for f in fours %}
    {{ name }}[{{ f }}] = staged[down_of(thread) + {{ f * downs }}u];
        {% for n in range(1, acrosses) %}
    {{ name }}[{{ f }}] = {{ operation }}({{ name }}[{{ f }}], staged[down_of(thread) + {{ n * weight_pitch + f * downs }}u]);
        {% endfor %}
    {% endfor %}
{% endmacro %}
fn plus(a: vec4f, b: vec4f) -> vec4f {
    return a + b;
}

// Leaves the scores in `sums`.
fn score(share: Share, key: u32, thread: u32) {
{% set query_loads = range(0, tile.queries, threads // 2) %}
{% set key_loads = range(0, tile.keys, threads // 2) %}
    sums = array<Octet, {{ block }}>();
    for (var first = 0u; first < p.width; first += 16u) {
        // A last odd octet is staged twice, and multiplied once.
        let column = min(first + thread % 2u * 8u, p.width - 8u);
{% for above in query_loads %}
        let query{{ above }} = x[index_x(share.query_row + min(share.first_query + thread / 2u + {{ above }}u, p.rows - 1u), share.head * p.width + column) / 8u];
{% endfor %}
{% for above in key_loads %}
        let key{{ above }} = w[index_w(share.key_row + min(key + thread / 2u + {{ above }}u, p.keys - 1u), share.key_column + column) / 8u];
{% endfor %}
        workgroupBarrier();
{% for above in query_loads %}
        stage_left(thread, {{ above }}u, query{{ above }});
{% endfor %}
{% for above in key_loads %}
        stage_right(thread, {{ above }}u, key{{ above }});
{% endfor %}
        workgroupBarrier();
        for (var octet = 0u; octet < min(p.width - first, 16u) / 8u; octet++) {
            multiply(thread, octet);
        }
    }
    let my_key = key + across_of(thread) * 8u;
{% for i in range(block) %}
    sums[{{ i }}] = biased(sums[{{ i }}] * score_scale(), share.head, share.first_query + down_of(thread) + {{ i * downs }}u, my_key);
{% endfor %}
    if key + {{ tile.keys }}u > p.keys {
{% for i in range(block) %}
        sums[{{ i }}] = first_of(sums[{{ i }}], i32(p.keys) - i32(my_key), HIDDEN);
{% endfor %}
    }
}

// Turns the scores into weights, and rescales what the earlier keys gave.
fn weigh(thread: u32) {
    let before = top;
{% for f in fours %}
    top[{{ f }}] = max(top[{{ f }}], vec4f({% for n in range(4) %}largest_of(sums[{{ f * 4 + n }}]), {% endfor %}));
{% endfor %}
{{ across_threads("top", "max") }}
{% for f in fours %}
    let factor{{ f }} = exp2(before[{{ f }}] - top[{{ f }}]);
    {% for n in range(4) %}{% set i = f * 4 + n %}
    sums[{{ i }}] = Octet(exp2(sums[{{ i }}][0] - top[{{ f }}][{{ n }}]), exp2(sums[{{ i }}][1] - top[{{ f }}][{{ n }}]));
        {% for o in outputs %}
    output[{{ i }}][{{ o }}] *= factor{{ f }}[{{ n }}];
        {% endfor %}
    {% endfor %}
    total[{{ f }}] = total[{{ f }}] * factor{{ f }} + vec4f({% for n in range(4) %}sum_of(sums[{{ f * 4 + n }}]), {% endfor %});
{% endfor %}
}

// Adds 16 keys to the output: those at `part` onwards in each thread's octet.
// They are staged as [key][quad of queries], and their values as [key][half of the octet][octet].
fn attend(share: Share, key: u32, part: u32, thread: u32) {
{% set value_loads = range(0, 16, threads // value_octets) %}
    let column = share.key_column + min(share.first_value + thread % {{ value_octets }}u * 8u, p.width - 8u);
{% for above in value_loads %}
    let slot{{ above }} = thread / {{ value_octets }}u + {{ above }}u;
    let key{{ above }} = key + slot{{ above }} % {{ acrosses }}u * 8u + part + slot{{ above }} / {{ acrosses }}u;
    let value{{ above }} = v[index_v(share.key_row + min(key{{ above }}, p.keys - 1u), column) / 8u];
{% endfor %}
    workgroupBarrier();
{% for part in range(0, 8, keys_each) %}
    if part == {{ part }}u {
    {% for j in range(part, part + keys_each) %}{% for f in fours %}
        staged[cell_of(thread) + {{ (j - part) * acrosses * weight_pitch + f * downs }}u] = vec4f({% for n in range(4) %}sums[{{ f * 4 + n }}][{{ j // 4 }}][{{ j % 4 }}], {% endfor %});
    {% endfor %}{% endfor %}
    }
{% endfor %}
    let at = thread / {{ value_octets }}u * {{ 2 * value_octets }}u + thread % {{ value_octets }}u;
{% for above in value_loads %}{% for half in (0, 1) %}
    staged[at + {{ values_at + (above * 2 + half) * value_octets }}u] = widen(value{{ above }})[{{ half }}];
{% endfor %}{% endfor %}
    workgroupBarrier();
    for (var slot = 0u; slot < 16u; slot += 8u) {
        let weights = slot * {{ weight_pitch }}u + down_of(thread);
        let values = slot * {{ 2 * value_octets }}u + across_of(thread);
{% for n in range(8) %}
        {
    {% for f in fours %}
            let a{{ f }} = staged[weights + {{ n * weight_pitch + f * downs }}u];
    {% endfor %}
    {% for o in outputs %}{% for half in (0, 1) %}
            let b{{ o }}_{{ half }} = staged[values + {{ values_at + (n * 2 + half) * value_octets + o * acrosses }}u];
        {% for i in range(block) %}
            output[{{ i }}][{{ o }}][{{ half }}] = fma(vec4f(a{{ i // 4 }}[{{ i % 4 }}]), b{{ o }}_{{ half }}, output[{{ i }}][{{ o }}][{{ half }}]);
        {% endfor %}
    {% endfor %}{% endfor %}
        }
{% endfor %}
    }
}

fn work(group: u32, thread: u32) {
    let share = share_of(group);
{% for f in fours %}
    top[{{ f }}] = vec4f(HIDDEN);
{% endfor %}
    for (var key = 0u; key < p.keys; key += {{ tile.keys }}u) {
        score(share, key, thread);
        weigh(thread);
        for (var part = 0u; part < 8u; part += {{ keys_each }}u) {
            attend(share, key, part, thread);
        }
    }
{{ across_threads("total", "plus") }}
    let query = share.first_query + down_of(thread);
{% for i in range(block) %}{% for o in outputs %}
    store_attended(share, query + {{ i * downs }}u, across_of(thread) * 8u + {{ o * tile.keys }}u, output[{{ i }}][{{ o }}], top[{{ i // 4 }}][{{ i % 4 }}], total[{{ i // 4 }}][{{ i % 4 }}]);
{% endfor %}{% endfor %}
}

{{ entry(threads) }}
