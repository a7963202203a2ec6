// Flash attention in plain f32 arithmetic, for heads of any width.
// A thread owns a block of queries: one octet of their scores, and some octets of their output.
{% from "entry.wgsl" import entry with context %}
{% set block, eight_bit = tile.block_queries, false %}
{% set together = [block, 4] | min %}{# queries whose numbers share a cell #}
{% set bunches = range(block // together) %}
{% set outputs = range(tile.values // tile.keys) %}
{% set keys_each = 16 // tile.acrosses %}{# that a thread adds to a slice of the weights #}
{% if tile.half %}
enable f16;
{% endif %}
{% if tile.lanes %}
enable subgroups;
enable subgroup_size_control;
{% endif %}
{% include "prelude.wgsl" %}
{% include "scores.wgsl" %}
{% include "blocks.wgsl" %}

const VALUE_OCTETS = VALUES / 8u;
// In cells. While weights meet values, `staged` holds 16 keys' weights and then their values.
const WEIGHT_PITCH = {{ tile.weight_pitch }}u;
const VALUE_PITCH = 2u * VALUE_OCTETS;
const VALUE_AT = 16u * WEIGHT_PITCH;

var<private> output: array<array<Octet, {{ outputs | length }}>, {{ block }}>;
var<private> top: array<f32, {{ block }}>;
var<private> total: array<f32, {{ block }}>;  // of this thread's keys

// Where a thread leaves one number for each query of a bunch.
fn cell_of(thread: u32, bunch: u32) -> u32 {
    return across_of(thread) * WEIGHT_PITCH + down_of(thread) + bunch * DOWNS;
}

{# One cell from a number of each query of a bunch. `pattern` names the number of query %d. #}
{% macro cell(pattern, bunch) %}vec4f({% for n in range(4) %}{{ pattern % (bunch * together + n) if n < together else 0.0 }}, {% endfor %}){% endmacro %}
{# Gives each thread `operation` over what all the threads of its queries hold in `name`. #}
{% macro across_threads(name, operation) %}
    workgroupBarrier();
    {% for bunch in bunches %}
    put(cell_of(thread, {{ bunch }}u), {{ cell(name + "[%d]", bunch) }});
    {% endfor %}
    workgroupBarrier();
    {% for bunch in bunches %}
    {
        let first = down_of(thread) + {{ bunch }}u * DOWNS;
        var joined = numbers_at(first);
        for (var across = 1u; across < {{ "ACROSSES" if block > 2 else "not_unrolled(ACROSSES)" }}; across++) {
            let other = numbers_at(first + across * WEIGHT_PITCH);
            joined = {{ operation }};
        }
        {% for n in range(together) %}
        {{ name }}[{{ bunch * together + n }}] = joined[{{ n }}];
        {% endfor %}
    }
    {% endfor %}
{% endmacro %}
// Words of the operands. Beyond the last query, key or value, that one is repeated.
fn query_at(share: Share, query: u32, column: u32) -> vec4u {
    let row = share.query_row + min(share.first_query + query, p.rows - 1u);
    return x[index_x(row, share.head * p.width + column) / 8u];
}

fn key_at(share: Share, key: u32, column: u32) -> vec4u {
    return w[index_w(share.key_row + min(key, p.keys - 1u), share.key_column + column) / 8u];
}

fn value_at(share: Share, key: u32, octet: u32) -> vec4u {
    let column = share.key_column + min(share.first_value + octet * 8u, p.width - 8u);
    return v[index_v(share.key_row + min(key, p.keys - 1u), column) / 8u];
}

// Leaves the scores in `sums`.
fn score(share: Share, key: u32, thread: u32) {
{% set query_loads = range(0, tile.queries, tile.threads // 2) %}
{% set key_loads = range(0, tile.keys, tile.threads // 2) %}
    sums = array<Octet, {{ block }}>();
    for (var first = 0u; first < p.width; first += 16u) {
        // A last odd octet is staged twice, and multiplied once.
        let column = min(first + thread % 2u * 8u, p.width - 8u);
{% for above in query_loads %}
        let query{{ above }} = query_at(share, thread / 2u + {{ above }}u, column);
{% endfor %}
{% for above in key_loads %}
        let key{{ above }} = key_at(share, key + thread / 2u + {{ above }}u, column);
{% endfor %}
        workgroupBarrier();
{% for above in query_loads %}
        stage_left(thread, {{ above }}u, query{{ above }});
{% endfor %}
{% for above in key_loads %}
        stage_right(thread, {{ above }}u, key{{ above }});
{% endfor %}
        workgroupBarrier();
        multiply_slice(thread, min(p.width - first, 16u) / 8u);
    }
    add_biases(share, key, thread);
}

fn add_biases(share: Share, key: u32, thread: u32) {
    let my_key = key + across_of(thread) * 8u;
    var bias = bias_of_keys(my_key);
{% for i in range(block) %}
    {% if by_query is defined %}
    choose_bias_row(share.first_query + down_of(thread) + {{ i }}u * DOWNS);
    bias = bias_of_keys(my_key);
    {% endif %}
    sums[{{ i }}] = biased(sums[{{ i }}], bias, share.head, share.first_query + down_of(thread) + {{ i }}u * DOWNS, my_key);
{% endfor %}
    if key + KEYS > p.keys {
{% for i in range(block) %}
        sums[{{ i }}] = first_of(sums[{{ i }}], i32(p.keys) - i32(my_key), HIDDEN);
{% endfor %}
    }
}

fn raise_top(thread: u32) {
{% for i in range(block) %}
    top[{{ i }}] = max(top[{{ i }}], largest_of(sums[{{ i }}]));
{% endfor %}
{{ across_threads("top", "max(joined, other)") }}
}

// Turns the scores into weights, and rescales what the earlier keys gave.
fn weigh(before: array<f32, {{ block }}>) {
{% for i in range(block) %}
    let factor{{ i }} = exp2(before[{{ i }}] - top[{{ i }}]);
    sums[{{ i }}] = Octet(exp2(sums[{{ i }}][0] - top[{{ i }}]), exp2(sums[{{ i }}][1] - top[{{ i }}]));
    total[{{ i }}] = total[{{ i }}] * factor{{ i }} + sum_of(sums[{{ i }}]);
    {% for o in outputs %}
    output[{{ i }}][{{ o }}] *= factor{{ i }};
    {% endfor %}
{% endfor %}
}

fn add_key(thread: u32, slot: u32) {
{% for bunch in bunches %}
    let a{{ bunch }} = numbers_at(slot * WEIGHT_PITCH + down_of(thread) + {{ bunch }}u * DOWNS);
{% endfor %}
    let values = VALUE_AT + slot * VALUE_PITCH + across_of(thread);
{% for o in outputs %}{% for half in (0, 1) %}
    let b{{ o }}_{{ half }} = numbers_at(values + {{ half }}u * VALUE_OCTETS + {{ o }}u * ACROSSES);
    {% for i in range(block) %}
    output[{{ i }}][{{ o }}][{{ half }}] = fma(vec4f(a{{ i // together }}[{{ i % together }}]), b{{ o }}_{{ half }}, output[{{ i }}][{{ o }}][{{ half }}]);
    {% endfor %}
{% endfor %}{% endfor %}
}

// Adds 16 keys to the output: those at `part` onwards in each thread's octet.
// They are staged as [key][bunch of queries], and their values as [key][half of the octet][octet].
fn attend(share: Share, key: u32, part: u32, thread: u32) {
{% set value_loads = range(0, 16, tile.threads // (tile.values // 8)) %}
{% for above in value_loads %}
    let slot{{ above }} = thread / VALUE_OCTETS + {{ above }}u;
    let key{{ above }} = key + slot{{ above }} % ACROSSES * 8u + part + slot{{ above }} / ACROSSES;
    let value{{ above }} = value_at(share, key{{ above }}, thread % VALUE_OCTETS);
{% endfor %}
    workgroupBarrier();
{% for part in range(0, 8, keys_each) %}
    if part == {{ part }}u {
    {% for j in range(part, part + keys_each) %}{% for bunch in bunches %}
        put(cell_of(thread, {{ bunch }}u) + {{ j - part }}u * ACROSSES * WEIGHT_PITCH, {{ cell("sums[%%d][%d][%d]" % (j // 4, j % 4), bunch) }});
    {% endfor %}{% endfor %}
    }
{% endfor %}
{% for above in value_loads %}{% for half in (0, 1) %}
    put(VALUE_AT + slot{{ above }} * VALUE_PITCH + {{ half }}u * VALUE_OCTETS + thread % VALUE_OCTETS, widen(value{{ above }})[{{ half }}]);
{% endfor %}{% endfor %}
    workgroupBarrier();
{% if block > 2 %}
    for (var slot = 0u; slot < 16u; slot += 8u) {
    {% for n in range(8) %}
        add_key(thread, slot + {{ n }}u);
    {% endfor %}
    }
{% else %}
    for (var slot = 0u; slot < not_unrolled(16u); slot++) {
        add_key(thread, slot);
    }
{% endif %}
}

{% if tile.half %}
{% include "attention_halves.wgsl" %}

{% endif %}
fn begin() {
{% for i in range(block) %}
    top[{{ i }}] = HIDDEN;
    total[{{ i }}] = 0.0;
    output[{{ i }}] = array<Octet, {{ outputs | length }}>();
{% endfor %}
}

fn sum_in_singles(share: Share, thread: u32) {
    begin();
    for (var key = 0u; key < p.keys; key += KEYS) {
        score(share, key, thread);
        let before = top;
        raise_top(thread);
        weigh(before);
        for (var part = 0u; part < 8u; part += {{ keys_each }}u) {
            attend(share, key, part, thread);
        }
    }
}

fn work(group: u32, thread: u32) {
    let share = share_of(group);
    {{ "if !succeeds_in_halves(share, thread) " if tile.half }}{
        sum_in_singles(share, thread);
    }
{{ across_threads("total", "joined + other") }}
    let query = share.first_query + down_of(thread);
{% for i in range(block) %}{% for o in outputs %}
    store_attended(share, query + {{ i }}u * DOWNS, across_of(thread) * 8u + {{ o }}u * KEYS, output[{{ i }}][{{ o }}], top[{{ i }}], total[{{ i }}]);
{% endfor %}{% endfor %}
}

{{ entry(tile.threads, {"pinned": tile.lanes, "lanes": tile.lanes}) }}
