// Flash attention on matrix units with scores in f16, which halves their way through workgroup
// memory and lets one instruction weigh two. Each thread has a query and a row of cells, where
// its scores become weights. Only its subgroup uses that row, so that subgroups wait for one
// another just when the keys change.
//
// Weights are measured from an earlier largest score, `top`. A careful turn, in f32, moves it.
// The first turn is one, and a turn is repeated so if it has a bias or f16 cannot do it justice.
{% from "entry.wgsl" import entry with context %}
{% set shape = tile.shape %}
{% set octets = range(tile.keys // 8) %}
{% set downs = range(shape.lanes // shape.rows) %}
{% set acrosses = range(tile.keys // shape.columns) %}
{% set depths = range(tile.key_width // shape.depth) %}
{% set outputs = range(tile.values // shape.columns) %}
{% set in_a_matrix = range(shape.columns // 8) %}{# octets #}
{% set row_words = tile.score_pitch - 1 %}
{% set guarded = tile.early_values %}
{% set half_sums = true %}
{% include "matrix_units.wgsl" %}
{% include "prelude.wgsl" %}
{% include "cells.wgsl" %}
{% include "scores.wgsl" %}
{% include "staged_keys.wgsl" %}

const LARGEST_TOP = 128.0;      // beyond it, f16 has too few digits after the point
const LARGEST_FACTOR = 8192.0;  // beyond it, the sums that matter underflow
const SLACK = 5.0;              // by which scores may exceed `top` in a careful turn

// Turns the scores at `row` into weights, and returns their sum.
fn weigh(row: u32, factor: f16, top: f16) -> f32 {
{% for n in octets %}
    let scores{{ n }} = staged[row + {{ n }}u];
{% endfor %}
{% for n in octets %}
    {% for half in ("xy", "zw") %}
    let {{ half }}{{ n }} = exp2(fma(bitcast<vec4h>(scores{{ n }}.{{ half }}), vec4h(factor), -vec4h(top)));
    {% endfor %}
    staged[row + {{ n }}u] = vec4u(bitcast<vec2u>(xy{{ n }}), bitcast<vec2u>(zw{{ n }}));
{% endfor %}
    let sums = {% for n in octets %}{{ " + " if n }}(xy{{ n }} + zw{{ n }}){% endfor %};
    let pair = vec2f(sums.xy + sums.zw);
    return pair.x + pair.y;
}

{# Matrices cannot be kept in arrays, so the template writes out the loops over them. #}
{% macro matrix(i, column=0) %}block + {{ i }}u * MATRIX_ROWS * SCORE_PITCH + {{ column // 8 }}u{% endmacro %}
{% macro score(js, sums, multiply_add) %}
    {% for i in downs %}{% for j in js %}
    var score{{ i }}_{{ j }} = {{ sums }}();
    {% endfor %}{% endfor %}
    {% for d in depths %}{% for j in js %}
    {
        let keys = load_transposed(KEY_AT + {{ j }}u * MATRIX_COLUMNS * KEY_PITCH + operand_cells({{ d }}u * MATRIX_DEPTH), KEY_PITCH);
        {% for i in downs %}
        score{{ i }}_{{ j }} = {{ multiply_add }}(query{{ i }}_{{ d }}, keys, score{{ i }}_{{ j }});
        {% endfor %}
    }
    {% endfor %}{% endfor %}
{% endmacro %}
{% macro add_values() %}
    {% for done in range(0, tile.keys, shape.depth) %}{% for i in downs %}
    let weights{{ i }}_{{ done }} = load_left({{ matrix(i, done) }}, SCORE_PITCH);
    {% endfor %}{% endfor %}
    subgroup_barrier();
    {% for done in range(0, tile.keys, shape.depth) %}{% for o in outputs %}
    {
        let values = load_right(VALUE_AT + {{ done }}u * VALUE_PITCH + operand_cells({{ o }}u * MATRIX_COLUMNS), VALUE_PITCH);
        {% for i in downs %}
        output{{ i }}_{{ o }} = multiply_add(weights{{ i }}_{{ done }}, values, output{{ i }}_{{ o }});
        {% endfor %}
    }
    {% endfor %}{% endfor %}
{% endmacro %}
{% macro fetch() %}
    fetch_w(share, key + KEYS, thread);
    fetch_v(share, key{{ " + KEYS" if tile.early_values }}, thread);
{% endmacro %}
{% macro stage() %}
    workgroupBarrier();
    stage_w(thread);
    stage_v(thread);
{% endmacro %}
{# Runs the caller's code while a matrix's columns of `name` lie in the threads' rows. #}
{% macro in_rows(name, j) %}
    {% for i in downs %}
    store_sums({{ matrix(i) }}, SCORE_PITCH, {{ name }}{{ i }}_{{ j }});
    {% endfor %}
    subgroup_barrier();
{{ caller() }}
    subgroup_barrier();
{% endmacro %}
fn work(group: u32, thread: u32) {
    let share = share_of(group);
    let query = share.first_query + thread;
    let block = SCORE_AT + thread / LANES * LANES * SCORE_PITCH;
    let row = SCORE_AT + thread * SCORE_PITCH;
    let factor = score_factor();

    fetch_w(share, 0u, thread);
{% if tile.early_values %}
    fetch_v(share, 0u, thread);
{% endif %}
    // The queries enter through their rows, some columns at a time.
    const ROW_WORDS = {{ row_words }}u;
    let first_row = thread / LANES * LANES + thread % LANES / ROW_WORDS;
{% for first in range(0, tile.key_width, row_words * 8) %}{% for n in range(row_words) %}
    let word{{ first }}_{{ n }} = query_word(share, first_row + {{ n }}u * LANES / ROW_WORDS, {{ first }}u + thread % ROW_WORDS * 8u);
{% endfor %}{% endfor %}
{% for first in range(0, tile.key_width, row_words * 8) %}
    {% for n in range(row_words) %}
    staged[SCORE_AT + (first_row + {{ n }}u * LANES / ROW_WORDS) * SCORE_PITCH + thread % ROW_WORDS] = word{{ first }}_{{ n }};
    {% endfor %}
    subgroup_barrier();
    {% for i in downs %}{% for d in depths if first <= d * shape.depth < first + row_words * 8 %}
    let query{{ i }}_{{ d }} = load_left({{ matrix(i, d * shape.depth - first) }}, SCORE_PITCH);
    {% endfor %}{% endfor %}
    subgroup_barrier();
{% endfor %}
    stage_w(thread);
{% if tile.early_values %}
    stage_v(thread);
{% endif %}
    too_heavy_at = 0u;
    workgroupBarrier();

{% for i in downs %}{% for o in outputs %}
    var output{{ i }}_{{ o }} = Sums();
{% endfor %}{% endfor %}
    var top = HIDDEN;
    var total = 0.0;
    var key = 0u;
    loop {
        var largest = top;
        var scores = array<Octet, {{ octets | length }}>();
{% for j in acrosses %}
        {
{{ score([j], "Sums", "multiply_add") }}
    {% call in_rows("score", j) %}
        {% for n in in_a_matrix %}{% set octet = j * shape.columns // 8 + n %}
            let key{{ n }} = key + {{ octet }}u * 8u;
            let biased{{ n }} = biased(staged_sums(row + {{ n }}u * OCTET_CELLS), bias_of_keys(key{{ n }}), share.head, query, key{{ n }});
            scores[{{ octet }}] = first_of(biased{{ n }}, i32(share.keys) - i32(key{{ n }}), HIDDEN);
            largest = max(largest, largest_of(scores[{{ octet }}]));
        {% endfor %}
    {% endcall %}
        }
{% endfor %}
        largest = select(largest, top, largest < top + SLACK);
        let fits = abs(largest) < LARGEST_TOP && factor <= LARGEST_FACTOR;
        largest = select(largest, round(largest), fits);  // so that f16 holds it exactly
        let shrinking = exp2(top - largest);
        top = largest;
        total *= shrinking;
        var weights = array<vec4u, {{ octets | length }}>();
{% for n in octets %}
        scores[{{ n }}] = Octet(exp2(scores[{{ n }}][0] - top), exp2(scores[{{ n }}][1] - top));
        total += sum_of(scores[{{ n }}]);
        weights[{{ n }}] = narrow(scores[{{ n }}]);
{% endfor %}
        if key != 0u && subgroupAny(shrinking != 1.0) {
{% for o in outputs %}
    {% call in_rows("output", o) %}
        {% for n in range(shape.columns // 4) %}
            staged[row + {{ n }}u] = bitcast<vec4u>(four_sums(row + {{ n }}u) * shrinking);
        {% endfor %}
    {% endcall %}
    {% for i in downs %}
            output{{ i }}_{{ o }} = load_sums({{ matrix(i) }}, SCORE_PITCH);
    {% endfor %}
            subgroup_barrier();
{% endfor %}
        }
{% for n in octets %}
        staged[row + {{ n }}u] = weights[{{ n }}];
{% endfor %}
{{ fetch() }}
{% if not tile.early_values %}
{{ stage() }}
{% endif %}
        workgroupBarrier();
        if key + KEYS >= share.keys {
            break;
        }

        let heaviest = select(-1.0, HEAVIEST, fits);
        let half_factor = f16(min(factor, LARGEST_FACTOR));
        let half_top = f16(select(0.0, top, fits));
        var weight = 0.0;
        var too_heavy = false;
        loop {
            total += weight;
{% if tile.early_values %}
            stage_w(thread);
{{ add_values() }}
            workgroupBarrier();
            stage_v(thread);
{% endif %}
            key += KEYS;
{% if key_bias %}
            let a_bias = key_bias[bias_word(key + thread % KEYS / 4u * 4u)][thread % 4u];
{% endif %}
{{ fetch() }}
{% if not tile.early_values %}
{{ add_values() }}
{% endif %}
{{ score(acrosses, "HalfSums", "multiply_add_halves") }}
{% for i in downs %}{% for j in acrosses %}
            store_half_sums({{ matrix(i, j * shape.columns) }}, SCORE_PITCH, score{{ i }}_{{ j }});
{% endfor %}{% endfor %}
            subgroup_barrier();
            weight = weigh(row, half_factor, half_top);
{% if not tile.early_values %}
{{ stage() }}
{% endif %}
            if !(weight <= heaviest){{ " | (a_bias != 0u)" if key_bias }} {
                too_heavy_at = key;
            }
            too_heavy = workgroupUniformLoad(&too_heavy_at) == key;
            if too_heavy | (key + KEYS >= share.keys) {
                break;
            }
        }
        if !too_heavy && key + KEYS == share.keys {
            total += weight;
            break;
        }
{% if not tile.early_values %}
        fetch_w(share, key, thread);
        stage_w(thread);
        workgroupBarrier();
{% endif %}
    }
{{ add_values() }}

{% for o in outputs %}
    {% call in_rows("output", o) %}
        {% for n in in_a_matrix %}
    store_attended(share, query, {{ o * shape.columns + n * 8 }}u, staged_sums(row + {{ n }}u * OCTET_CELLS), top, total);
        {% endfor %}
    {% endcall %}
{% endfor %}
}

{{ entry(tile.threads, shape) }}
