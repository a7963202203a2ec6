// Flash attention on matrix units. Queries and output stay in registers while the keys go by.
//
// Threads cannot reach into a matrix, so scores pass through workgroup memory, and so would the
// output each time that it is rescaled. It is therefore rescaled only when a row's largest score
// has grown by more than 2^8, which the f16 weights can absorb.
{% from "entry.wgsl" import entry %}
{% set size = units.size %}
{% set step = size // 8 %}{# octets across one matrix #}
{% set threads = tile.queries // tile.block_queries * units.lanes %}
{% set sharing = units.lanes // tile.block_queries %}{# threads on one query #}
{% set mine = range(tile.keys // sharing // 8) %}{# each thread's octets of scores #}
{% set key_octets = -(-width // size) * step %}
{% set value_octets = tile.values // 8 %}
{% set key_pitch, value_pitch = key_octets + 1, value_octets + 1 %}
{% set score_pitch, weight_pitch = tile.keys // 4 + 1, tile.keys // 8 + 1 %}
{% set values_at = tile.keys * key_pitch %}
{% set scores_at = values_at + tile.keys * value_pitch %}
{% set weights_at = scores_at + tile.queries * score_pitch %}
{% set downs = range(tile.block_queries // size) %}
{% set acrosses = range(tile.keys // size) %}
{% set depths = range(key_octets // step) %}
{% set outputs = range(tile.values // size) %}
{% set sources = (("w", key_octets, key_pitch, 0), ("v", value_octets, value_pitch, values_at)) %}
{% include "matrix_units.wgsl" %}
{% include "prelude.wgsl" %}
{% include "scores.wgsl" %}

var<workgroup> staged: array<vec4u, {{ weights_at + tile.queries * weight_pitch }}>;
var<workgroup> rescale_at: u32;

{% for name, octets, pitch, first in sources %}
{% set loads = range(0, tile.keys * octets, threads) %}
var<private> {{ name }}_next: array<vec4u, {{ loads | length }}>;

fn fetch_{{ name }}(share: Share, key: u32, thread: u32) {
    {% for item in loads %}
    {
        let item = thread + {{ item }}u;
        let row = share.key_row + min(key + item / {{ octets }}u, p.keys - 1u);
        let column = item % {{ octets }}u * 8u{% if name == "v" and tile.values < width %} + share.first_value{% endif %};
        {{ name }}_next[{{ loop.index0 }}] = vec4u();
        if column < {{ width }}u {
            {{ name }}_next[{{ loop.index0 }}] = {{ name }}[index_{{ name }}(row, share.key_column + column) / 8u];
        }
    }
    {% endfor %}
}

fn stage_{{ name }}(thread: u32) {
    {% for item in loads %}
    {% if item + threads > tile.keys * octets %}if thread < {{ tile.keys * octets - item }}u {% endif %}{
        let item = thread + {{ item }}u;
        staged[{{ first }}u + item / {{ octets }}u * {{ pitch }}u + item % {{ octets }}u] = {{ name }}_next[{{ loop.index0 }}];
    }
    {% endfor %}
}

{% endfor %}
fn octet_at(at: u32) -> Octet {
    return Octet(bitcast<vec4f>(staged[at]), bitcast<vec4f>(staged[at + 1u]));
}

{# Moves some columns of the output between its matrices and the place of the scores. #}
{% macro move_output(first, direction) %}
    {% for i in downs %}{% for j in acrosses if first + j in outputs %}
        {% set at = "block_scores + %du" % (i * size * score_pitch + j * size // 4) %}
        {% if direction == "out" %}
    subgroupMatrixStore<row_major>(&staged, {{ at }}, output{{ i }}_{{ first + j }}, {{ score_pitch }}u);
        {% else %}
    output{{ i }}_{{ first + j }} = subgroupMatrixLoad<Sums, row_major>(&staged, {{ at }}, {{ score_pitch }}u);
        {% endif %}
    {% endfor %}{% endfor %}
    workgroupBarrier();
{% endmacro %}
fn work(group: u32, thread: u32) {
    let share = share_of(group);
    let block = thread / {{ units.lanes }}u * {{ tile.block_queries }}u;
    let row = block + thread % {{ tile.block_queries }}u;
    let left = thread % {{ units.lanes }}u / {{ tile.block_queries }}u * {{ mine | length * 8 }}u;
    let query = share.first_query + row;
    let block_scores = {{ scores_at }}u + block * {{ score_pitch }}u;
    let my_scores = {{ scores_at }}u + row * {{ score_pitch }}u + left / 4u;
    let my_weights = {{ weights_at }}u + row * {{ weight_pitch }}u + left / 8u;

    // The queries enter a few columns at a time, through the place of the scores.
{% set at_once = score_pitch - 1 %}
{% for first in range(0, key_octets, at_once) %}
    for (var item = thread; item < {{ tile.queries * at_once }}u; item += {{ threads }}u) {
        let source = share.query_row + min(share.first_query + item / {{ at_once }}u, p.rows - 1u);
        let column = ({{ first }}u + item % {{ at_once }}u) * 8u;
        var numbers = vec4u();
        if column < {{ width }}u {
            numbers = x[index_x(source, share.head * {{ width }}u + column) / 8u];
        }
        staged[{{ scores_at }}u + item / {{ at_once }}u * {{ score_pitch }}u + item % {{ at_once }}u] = numbers;
    }
    workgroupBarrier();
    {% for i in downs %}{% for d in depths if first <= d * step < first + at_once %}
    let query{{ i }}_{{ d }} = subgroupMatrixLoad<Left, row_major>(&staged, block_scores + {{ i * size * score_pitch + d * step - first }}u, {{ score_pitch }}u);
    {% endfor %}{% endfor %}
    workgroupBarrier();
{% endfor %}
{% for i in downs %}{% for j in outputs %}
    var output{{ i }}_{{ j }} = Sums();
{% endfor %}{% endfor %}
    var top = HIDDEN;
    var total = 0.0;
    if thread == 0u {
        rescale_at = 0u;
    }
    fetch_w(share, 0u, thread);
    stage_w(thread);
    workgroupBarrier();

    for (var key = 0u; key < p.keys; key += {{ tile.keys }}u) {
        fetch_v(share, key, thread);
        fetch_w(share, key + {{ tile.keys }}u, thread);
{% for i in downs %}{% for j in acrosses %}
        var score{{ i }}_{{ j }} = Sums();
{% endfor %}{% endfor %}
{% for d in depths %}{% for j in acrosses %}
        {
            let keys = subgroupMatrixLoad<Right, col_major>(&staged, {{ j * size * key_pitch + d * step }}u, {{ key_pitch }}u);
    {% for i in downs %}
            score{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(query{{ i }}_{{ d }}, keys, score{{ i }}_{{ j }});
    {% endfor %}
        }
{% endfor %}{% endfor %}
{% for i in downs %}{% for j in acrosses %}
        subgroupMatrixStore<row_major>(&staged, block_scores + {{ i * size * score_pitch + j * size // 4 }}u, score{{ i }}_{{ j }}, {{ score_pitch }}u);
{% endfor %}{% endfor %}
        workgroupBarrier();

{% for n in mine %}
        var scores{{ n }} = biased(octet_at(my_scores + {{ n * 2 }}u) * score_scale(), share.head, query, key + left + {{ n * 8 }}u);
{% endfor %}
        if key + {{ tile.keys }}u > p.keys {
{% for n in mine %}
            scores{{ n }} = first_of(scores{{ n }}, i32(p.keys) - i32(key + left + {{ n * 8 }}u), HIDDEN);
{% endfor %}
        }
        var largest = HIDDEN;
{% for n in mine %}
        largest = max(largest, largest_of(scores{{ n }}));
{% endfor %}
{% for distance in (1, 2, 4) if distance < sharing %}
        largest = max(largest, subgroupShuffleXor(largest, {{ distance * tile.block_queries }}u));
{% endfor %}
        var factor = 1.0;
        if largest > top + 8.0 {
            factor = exp2(top - largest);
            top = largest;
            total *= factor;
            rescale_at = key;
        }
{% for n in mine %}
        let weights{{ n }} = Octet(exp2(scores{{ n }}[0] - top), exp2(scores{{ n }}[1] - top));
        total += sum_of(weights{{ n }});
        staged[my_weights + {{ n }}u] = narrow(weights{{ n }});
{% endfor %}
        stage_v(thread);
        stage_w(thread);

        if workgroupUniformLoad(&rescale_at) == key && key != 0u {
{% for first in outputs[::acrosses | length] %}
            {{ move_output(first, "out") }}
    {% for n in range(mine | length * 2) %}
            staged[my_scores + {{ n }}u] = bitcast<vec4u>(bitcast<vec4f>(staged[my_scores + {{ n }}u]) * factor);
    {% endfor %}
            workgroupBarrier();
            {{ move_output(first, "in") }}
{% endfor %}
        }
{% for j in acrosses %}
        {
    {% for i in downs %}
            let a{{ i }} = subgroupMatrixLoad<Left, row_major>(&staged, {{ weights_at + i * size * weight_pitch + j * step }}u + block * {{ weight_pitch }}u, {{ weight_pitch }}u);
    {% endfor %}
    {% for o in outputs %}
            let b{{ o }} = subgroupMatrixLoad<Right, row_major>(&staged, {{ values_at + j * size * value_pitch + o * step }}u, {{ value_pitch }}u);
        {% for i in downs %}
            output{{ i }}_{{ o }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b{{ o }}, output{{ i }}_{{ o }});
        {% endfor %}
    {% endfor %}
        }
{% endfor %}
    }

{% for distance in (1, 2, 4) if distance < sharing %}
    total += subgroupShuffleXor(total, {{ distance * tile.block_queries }}u);
{% endfor %}
{% for first in outputs[::acrosses | length] %}
    {{ move_output(first, "out") }}
    for (var n = 0u; n < {{ mine | length }}u; n++) {
        let value = {{ first * size }}u + left + n * 8u;
        if value < {{ tile.values }}u {
            store_attended(share, query, value, octet_at(my_scores + n * 2u), top, total);
        }
    }
    workgroupBarrier();
{% endfor %}
}

{{ entry(threads) }}
