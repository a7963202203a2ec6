// x · wᵀ on matrix units. Each subgroup owns a block of the tile and keeps its sums in registers.
{% from "entry.wgsl" import entry with context %}
{% set shape = tile.shape %}
{% set batch = tile.strip_octets // shape.lanes %}
{% set downs = range(tile.block_rows // shape.rows) %}
{% set acrosses = range(tile.block_columns // shape.columns) %}
{% set steps = range(tile.depth // shape.depth) %}
{% include "matrix_units.wgsl" %}
{% include "prelude.wgsl" %}
{% include "cells.wgsl" %}
{% include "epilogue.wgsl" %}
{% include "tiles.wgsl" %}

const BLOCK_ROWS = {{ tile.block_rows }}u;
const BLOCK_COLUMNS = {{ tile.block_columns }}u;
const BLOCKS_ACROSS = COLUMNS / BLOCK_COLUMNS;
const MATRIX_ROWS = {{ shape.rows }}u;
const MATRIX_COLUMNS = {{ shape.columns }}u;
// In cells. `staged` holds a slice of x above one of w, and in the end a strip of each block.
const PITCH = {{ tile.pitch }}u;
const STEP = {{ shape.cells(shape.depth) }}u;
const STRIP_PITCH = {{ tile.strip_pitch }}u;

fn stage(thread: u32) {
    let at = thread / WORDS * PITCH + thread % WORDS * WORD_CELLS;
{% for name, count, above in (("x", tile.rows, 0), ("w", tile.columns, tile.rows)) %}
    {% for row in range(0, count, tile.rows_at_once) %}
    {% if row + tile.rows_at_once > count %}if thread < {{ count - row }}u * WORDS {% endif %}{
        stage_word(at + {{ above + row }}u * PITCH, {{ name }}_next[{{ loop.index0 }}]);
    }
    {% endfor %}
{% endfor %}
}

{# Matrices cannot be kept in arrays, so the template writes out the loops over them. #}
{% macro load(s, declaration="let ") %}
    {% for i in downs %}
        {{ declaration }}a{{ s }}_{{ i }} = load_left(x_at + {{ i }}u * MATRIX_ROWS * PITCH + {{ s }}u * STEP, PITCH);
    {% endfor %}
    {% for j in acrosses %}
        {{ declaration }}b{{ s }}_{{ j }} = load_transposed(w_at + {{ j }}u * MATRIX_COLUMNS * PITCH + {{ s }}u * STEP, PITCH);
    {% endfor %}
{% endmacro %}
{% macro multiply(s) %}
    {% for j in acrosses %}{% for i in downs %}
        sums{{ i }}_{{ j }} = multiply_add(a{{ s }}_{{ i }}, b{{ s }}_{{ j }}, sums{{ i }}_{{ j }});
    {% endfor %}{% endfor %}
{% endmacro %}
fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    let subgroup = thread / LANES;
    let top = subgroup / BLOCKS_ACROSS * BLOCK_ROWS;
    let left = subgroup % BLOCKS_ACROSS * BLOCK_COLUMNS;
{% for i in downs %}{% for j in acrosses %}
    var sums{{ i }}_{{ j }} = Sums();
{% endfor %}{% endfor %}

    begin_fetching(tile, thread);
    fetch(tile.end);
    stage_scales(tile, thread);
    stage(thread);
    let x_at = top * PITCH;
    let w_at = (ROWS + left) * PITCH;
{% if tile.carries_products %}
    // A slice's last products wait for the next turn, where they fill the wait for its matrices.
    {% for i in downs %}
    var a{{ steps[-1] }}_{{ i }} = Left();
    {% endfor %}
    {% for j in acrosses %}
    var b{{ steps[-1] }}_{{ j }} = Right();
    {% endfor %}
    for (var done = tile.first; done < tile.end; done += DEPTH) {
        workgroupBarrier();
        fetch(tile.end);
{{ multiply(steps[-1]) }}
    {% for s in steps[:-1] %}
{{ load(s) }}
    {% endfor %}
{{ load(steps[-1], declaration="") }}
    {% for s in steps[:-1] %}
{{ multiply(s) }}
    {% endfor %}
        workgroupBarrier();
        stage(thread);
    }
{{ multiply(steps[-1]) }}
{% else %}
    // A slice is fetched a whole turn before it is staged, and staging overlaps the last products.
    fetch(tile.end);
    var done = tile.first;
    loop {
        workgroupBarrier();
    {% for s in steps %}
{{ load(s) }}
        {% if loop.last %}
        workgroupBarrier();
        stage(thread);
        fetch(tile.end);
        {% endif %}
{{ multiply(s) }}
    {% endfor %}
        done += DEPTH;
        if done >= tile.end {
            break;
        }
    }
{% endif %}

    // Threads cannot reach into a matrix, so the sums pass through workgroup memory in strips.
    let my_strip = subgroup * MATRIX_ROWS * STRIP_PITCH;
    for (var strip = 0u; strip < BLOCK_ROWS; strip += MATRIX_ROWS) {
        workgroupBarrier();
{% for i in downs %}
        if strip == {{ i }}u * MATRIX_ROWS {
    {% for j in acrosses %}
            store_sums(my_strip + {{ j }}u * MATRIX_COLUMNS / 8u * OCTET_CELLS, STRIP_PITCH, sums{{ i }}_{{ j }});
    {% endfor %}
        }
{% endfor %}
        workgroupBarrier();
        var numbers = Batch();
        var places = Places();
{% for n in range(batch) %}
        {
            let item = thread % LANES + {{ n }}u * LANES;
            let row = item / (BLOCK_COLUMNS / 8u);
            let octet = item % (BLOCK_COLUMNS / 8u);
            let place = vec2u(top + strip + row, left + octet * 8u);
            numbers[{{ n }}] = rescaled(staged_sums(my_strip + row * STRIP_PITCH + octet * OCTET_CELLS), place);
            places[{{ n }}] = vec2u(tile.top, tile.left) + place;
        }
{% endfor %}
        finish(numbers, places, tile.part * p.rows);
    }
}

{{ entry(tile.threads, shape) }}
