// x · wᵀ on matrix units. Each subgroup owns a block of the tile and keeps its sums in registers.
// In a tile of two layers, two subgroups own each block, and each sums half of every slice.
{% from "entry.wgsl" import entry with context %}
{% set shape = tile.shape %}
{% set readings = tile.readings(gated) %}
{% set batch = readings | length %}
{% set downs = range(tile.block_rows // shape.rows) %}
{% set acrosses = range(tile.block_columns // shape.columns) %}
{# Intel's and Apple's GPUs, whose matrices have eight rows, have not been tried without a barrier. #}
{% set strip_barrier = "workgroupBarrier();" if tile.layers > 1 or shape.rows == 8 else "subgroup_barrier();" %}
{% set steps = range(tile.steps) %}
{% include "matrix_units.wgsl" %}
{% include "prelude.wgsl" %}
{% include "cells.wgsl" %}
{% include "epilogue.wgsl" %}
{% include "patches.wgsl" if tile.patch else "slices.wgsl" %}
{% include "scales.wgsl" %}

const BLOCK_ROWS = {{ tile.block_rows }}u;
const BLOCK_COLUMNS = {{ tile.block_columns }}u;
const BLOCKS_ACROSS = COLUMNS / BLOCK_COLUMNS;
const BLOCKS = BLOCKS_ACROSS * (ROWS / BLOCK_ROWS);
const LAYERS = {{ tile.layers }}u;
const MATRIX_ROWS = {{ shape.rows }}u;
const MATRIX_COLUMNS = {{ shape.columns }}u;
// In cells. `staged` holds a slice of x above one of w, and in the end a strip of each block.
const STEP = {{ shape.cells(shape.depth) }}u;
const STRIP_PITCH = {{ tile.strip_pitch }}u;
const STRIP = MATRIX_ROWS * STRIP_PITCH;
const OUTPUTS = BLOCK_COLUMNS / {{ 2 if gated else 1 }}u;  // of a block. Any gates are beside them.

// With `swapped` it reads the halves in the other order, to meet fewer threads in a bank.
fn sums_of_layers(at: u32, swapped: bool) -> Octet {
    let first = select(0u, OCTET_CELLS / 2u, swapped);
    let a = {% for layer in range(tile.layers) %}{{ " + " if layer }}Octet({% for half in ("first", "OCTET_CELLS / 2u - first") %}four_sums(at + {{ layer }}u * BLOCKS * STRIP + {{ half }}), {% endfor %}){% endfor %};
    return Octet(select(a[0], a[1], swapped), select(a[1], a[0], swapped));
}

fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    let subgroup = thread / LANES;
    let layer = subgroup / BLOCKS % LAYERS;
    let block = subgroup % BLOCKS;
    let top = block / BLOCKS_ACROSS * BLOCK_ROWS;
    let left = block % BLOCKS_ACROSS * BLOCK_COLUMNS;
{% for i in downs %}{% for j in acrosses %}
    var sums{{ i }}_{{ j }} = Sums();
{% endfor %}{% endfor %}

{% include "patch_loop.wgsl" if tile.patch else "slice_loop.wgsl" %}

    // Threads cannot reach into a matrix, so the sums pass through workgroup memory in strips.
    workgroupBarrier();
    stage_scales(thread);
    let lane = thread % LANES;
{% for first, across, above in readings if above == 0 %}
    let column{{ first }} = ({{ first }}u + lane % {{ across }}u) * 8u;
    let scales{{ first }} = scales_of(left + column{{ first }});
    {% if gated %}
    let gate_scales{{ first }} = scales_of(left + column{{ first }} + OUTPUTS);
    {% endif %}
{% endfor %}
    for (var strip = 0u; strip < BLOCK_ROWS; strip += MATRIX_ROWS) {
{% for i in downs %}
        if strip == {{ i }}u * MATRIX_ROWS {
    {% for j in acrosses %}
            store_sums(subgroup * STRIP + {{ j }}u * MATRIX_COLUMNS / 8u * OCTET_CELLS, STRIP_PITCH, sums{{ i }}_{{ j }});
    {% endfor %}
        }
{% endfor %}
        {{ strip_barrier }}
        var numbers = Batch();
        var places = Places();
{% for first, across, above in readings %}
    {% set n = loop.index0 %}
        {
            let row = min({{ above }}u + (layer * LANES + lane) / {{ across }}u, MATRIX_ROWS - 1u);
            let at = block * STRIP + row * STRIP_PITCH + column{{ first }} / 8u * OCTET_CELLS;
            let swapped = (lane & {{ 2 if across == 2 else 4 }}u) != 0u;
            places[{{ n }}] = vec2u(row_at(tile, top + strip + row), tile.left + left / BLOCK_COLUMNS * OUTPUTS + column{{ first }});
            numbers[{{ n }}] = true_sums(sums_of_layers(at, swapped), top + strip + row, scales{{ first }});
    {% if gated %}
            let gates = true_sums(sums_of_layers(at + OUTPUTS / 8u * OCTET_CELLS, swapped), top + strip + row, gate_scales{{ first }});
            numbers[{{ n }}] = through_gates(numbers[{{ n }}], gates, places[{{ n }}].y);
    {% endif %}
        }
{% endfor %}
        {{ strip_barrier }}
        finish(numbers, places, tile.part * p.rows);
    }
}

{{ entry(tile.threads, shape) }}
