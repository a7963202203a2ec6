// Flash attention on matrix units. Queries and output stay in registers while the keys go by.
//
// A team of subgroups shares a block of queries. Each member scores its share of the keys and
// sums its share of the output's columns, so it loads only that share of either.
//
// Threads cannot reach into a matrix, so scores pass through workgroup memory, and so does the
// output when it is rescaled. That is kept rare: weights are measured from an earlier largest
// score, without a look at the new ones, for as long as they stay well within f16.
{% from "entry.wgsl" import entry with context %}
{% set shape = tile.shape %}
{% set mine = range(tile.keys // tile.sharing // 8) %}{# each thread's octets of scores #}
{% set downs = range(tile.block_queries // shape.rows) %}
{% set acrosses = range(tile.keys // tile.team // shape.columns) %}
{% set depths = range(tile.key_width // shape.depth) %}
{% set outputs = range(tile.values // tile.team // shape.columns) %}
{% include "matrix_units.wgsl" %}
{% include "prelude.wgsl" %}
{% include "cells.wgsl" %}
{% include "scores.wgsl" %}
{% include "staged_keys.wgsl" %}

const TEAM = {{ tile.team }}u;
const BLOCK_QUERIES = {{ tile.block_queries }}u;
const SUBGROUP_QUERIES = BLOCK_QUERIES / TEAM;  // whose scores one subgroup turns into weights
const THREAD_KEYS = KEYS / {{ tile.sharing }}u;
const MEMBER_KEYS = KEYS / TEAM;
const MEMBER_VALUES = VALUES / TEAM;

// In cells. The weights follow the scores.
const WEIGHT_PITCH = {{ tile.weight_pitch }}u;
const WEIGHT_AT = SCORE_AT + QUERIES * SCORE_PITCH;

fn score_cell(row: u32, column: u32) -> u32 {
    return SCORE_AT + row * SCORE_PITCH + column / 8u * OCTET_CELLS;
}

// The queries enter some columns at a time, through the place of the scores.
fn stage_queries(share: Share, first_column: u32, thread: u32) {
    const WORDS = {{ tile.query_columns // 8 }}u;
    const ROWS_AT_ONCE = THREADS / WORDS;
    let column = first_column + thread % WORDS * 8u;
{% set loads = range(tile.query_columns // 8 // tile.sharing) %}
{% for n in loads %}
    let word{{ n }} = query_word(share, thread / WORDS + {{ n }}u * ROWS_AT_ONCE, column);
{% endfor %}
{% for n in loads %}
    stage_word(score_cell(thread / WORDS + {{ n }}u * ROWS_AT_ONCE, 0u) + thread % WORDS * WORD_CELLS, word{{ n }});
{% endfor %}
}

alias Scores = array<Octet, {{ mine | length }}>;  // of one thread, in one turn

fn biases(key: u32) -> Scores {
    return Scores({% for n in mine %}bias_of_keys(key + {{ n }}u * 8u), {% endfor %});
}

fn scores_at(cell: u32, bias: Scores, head: u32, query: u32, key: u32) -> Scores {
    return Scores(
{% for n in mine %}
        biased(staged_sums(cell + {{ n }}u * OCTET_CELLS), bias[{{ n }}], head, query, key + {{ n }}u * 8u),
{% endfor %}
    );
}

// Stages their weights at `cell`, and returns the sum.
fn weigh(scores: Scores, top: f32, cell: u32) -> f32 {
    var sums = vec4f();
{% for n in mine %}
    let weights{{ n }} = Octet(exp2(scores[{{ n }}][0] - top), exp2(scores[{{ n }}][1] - top));
    sums {{ "=" if loop.first else "+=" }} weights{{ n }}[0] + weights{{ n }}[1];
    stage_word(cell + {{ n }}u * WORD_CELLS, narrow(weights{{ n }}));
{% endfor %}
    return (sums.x + sums.y) + (sums.z + sums.w);
}

{# Matrices cannot be kept in arrays, so the template writes out the loops over them. #}
{% macro matrix_of_scores(i, j) %}my_matrices + {{ i }}u * MATRIX_ROWS * SCORE_PITCH + {{ j }}u * MATRIX_COLUMNS / 8u * OCTET_CELLS{% endmacro %}
{# Moves some columns of the output between its matrices and the place of the scores. #}
{% macro move_output(first, direction) %}
    {% for i in downs %}{% for j in acrosses if first + j in outputs %}
        {% if direction == "out" %}
    store_sums({{ matrix_of_scores(i, j) }}, SCORE_PITCH, output{{ i }}_{{ first + j }});
        {% else %}
    output{{ i }}_{{ first + j }} = load_sums({{ matrix_of_scores(i, j) }}, SCORE_PITCH);
        {% endif %}
    {% endfor %}{% endfor %}
    workgroupBarrier();
{% endmacro %}
{# Gives each thread `operation` over what all the threads of its query hold in `name`. #}
{% macro across_threads(name, operation) %}
    {% for distance in (1, 2, 4, 8) if distance < tile.sharing %}
    {{ name }} = {{ operation }}({{ name }}, exchange({{ name }}, {{ distance }}u * SUBGROUP_QUERIES));
    {% endfor %}
{% endmacro %}
{% macro score_keys() %}
    {% for i in downs %}{% for j in acrosses %}
    var score{{ i }}_{{ j }} = Sums();
    {% endfor %}{% endfor %}
    {% for d in depths %}{% for j in acrosses %}
    {
        let keys = load_transposed(my_keys + {{ j }}u * MATRIX_COLUMNS * KEY_PITCH + operand_cells({{ d }}u * MATRIX_DEPTH), KEY_PITCH);
        {% for i in downs %}
        score{{ i }}_{{ j }} = multiply_add(query{{ i }}_{{ d }}, keys, score{{ i }}_{{ j }});
        {% endfor %}
    }
    {% endfor %}{% endfor %}
    {% for i in downs %}{% for j in acrosses %}
    store_sums({{ matrix_of_scores(i, j) }}, SCORE_PITCH, score{{ i }}_{{ j }});
    {% endfor %}{% endfor %}
{% endmacro %}
{% macro add_values() %}
    {% for done in range(0, tile.keys, shape.depth) %}
    {
        {% for i in downs %}
        let a{{ i }} = load_left(WEIGHT_AT + (block + {{ i }}u * MATRIX_ROWS) * WEIGHT_PITCH + operand_cells({{ done }}u), WEIGHT_PITCH);
        {% endfor %}
        {% for o in outputs %}
        let b{{ o }} = load_right(my_values + {{ done }}u * VALUE_PITCH + operand_cells({{ o }}u * MATRIX_COLUMNS), VALUE_PITCH);
            {% for i in downs %}
        output{{ i }}_{{ o }} = multiply_add(a{{ i }}, b{{ o }}, output{{ i }}_{{ o }});
            {% endfor %}
        {% endfor %}
    }
    {% endfor %}
{% endmacro %}
fn work(group: u32, thread: u32) {
    let share = share_of(group);
    let subgroup = thread / LANES;
    let block = subgroup / TEAM * BLOCK_QUERIES;
    let member = subgroup % TEAM;
    let my_matrices = score_cell(block, member * MEMBER_KEYS);
    let my_keys = KEY_AT + member * MEMBER_KEYS * KEY_PITCH;
    let my_values = VALUE_AT + operand_cells(member * MEMBER_VALUES);
    // The scores that this thread turns into weights.
    let row = subgroup * SUBGROUP_QUERIES + thread % SUBGROUP_QUERIES;
    let left = thread % LANES / SUBGROUP_QUERIES * THREAD_KEYS;
    let query = share.first_query + row;
    let my_scores = score_cell(row, left);
    let my_weights = WEIGHT_AT + row * WEIGHT_PITCH + operand_cells(left);
{% if by_query is defined %}
    choose_bias_row(query);
{% endif %}

    fetch_w(share, 0u, thread);
{% for first in range(0, tile.key_width, tile.query_columns) %}
    stage_queries(share, {{ first }}u, thread);
    {% if loop.first %}
    stage_w(thread);
    {% endif %}
    workgroupBarrier();
    {% for i in downs %}{% for d in depths if first <= d * shape.depth < first + tile.query_columns %}
    let query{{ i }}_{{ d }} = load_left(score_cell(block + {{ i }}u * MATRIX_ROWS, 0u) + operand_cells({{ d * shape.depth - first }}u), SCORE_PITCH);
    {% endfor %}{% endfor %}
    {% if not loop.last %}
    workgroupBarrier();
    {% endif %}
{% endfor %}
{% for i in downs %}{% for j in outputs %}
    var output{{ i }}_{{ j }} = Sums();
{% endfor %}{% endfor %}
    var top = HIDDEN;
    var total = 0.0;
    // Each turn begins by adding the values of the turn before. At first there are none.
    too_heavy_at = 0u;
    stage_v(thread);
{% for n in mine %}
    stage_word(my_weights + {{ n }}u * WORD_CELLS, vec4u());
{% endfor %}
    workgroupBarrier();

    var key = 0u;
    loop {
        // Ordinary turns. The first, the last and any that outgrow `top` are weighed again below.
        var too_heavy = false;
        loop {
            fetch_v(share, key, thread);
            fetch_w(share, key + KEYS, thread);
            let bias = biases(key + left);
{{ add_values() }}
{{ score_keys() }}
            workgroupBarrier();
            let weight = weigh(scores_at(my_scores, bias, share.head, query, key + left), top, my_weights);
            stage_w(thread);
            stage_v(thread);
            if weight > HEAVIEST {
                too_heavy_at = key;
            }
            too_heavy = workgroupUniformLoad(&too_heavy_at) == key;
            if too_heavy | (key + KEYS >= share.keys) {
                break;
            }
            total += weight;
            key += KEYS;
        }

        var scores = scores_at(my_scores, biases(key + left), share.head, query, key + left);
        var largest = top;
{% for n in mine %}
        scores[{{ n }}] = first_of(scores[{{ n }}], i32(share.keys) - i32(key + left + {{ n }}u * 8u), HIDDEN);
        largest = max(largest, largest_of(scores[{{ n }}]));
{% endfor %}
{{ across_threads("largest", "max") }}
        largest = select(top, largest, too_heavy);
        let factor = exp2(top - largest);
        top = largest;
        total = total * factor + weigh(scores, top, my_weights);
        workgroupBarrier();
        if too_heavy && key != 0u {
{% for first in outputs[::acrosses | length] %}
            {{ move_output(first, "out") }}
    {% for n in range(mine | length * 2) %}
            staged[my_scores + {{ n }}u] = bitcast<vec4u>(four_sums(my_scores + {{ n }}u) * factor);
    {% endfor %}
            workgroupBarrier();
            {{ move_output(first, "in") }}
{% endfor %}
        }
        key += KEYS;
        if key >= share.keys {
            break;
        }
    }
{{ add_values() }}

{{ across_threads("total", "plus") }}
{% for first in outputs[::acrosses | length] %}
    {{ move_output(first, "out") }}
    for (var column = left; column < left + THREAD_KEYS; column += 8u) {
        let within_member = {{ first }}u * MATRIX_COLUMNS + column % MEMBER_KEYS;
        if within_member < MEMBER_VALUES {
            let value = column / MEMBER_KEYS * MEMBER_VALUES + within_member;
            store_attended(share, query, value, staged_sums(score_cell(row, column)), top, total);
        }
    }
    workgroupBarrier();
{% endfor %}
}

{{ entry(tile.threads, shape) }}
