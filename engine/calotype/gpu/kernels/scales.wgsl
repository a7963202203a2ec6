// The scales that turn the sums on matrix units into true ones. Rows and columns are the tile's.
{% if tile.eight_bit %}
{% set loads = range(0, tile.columns + tile.rows, tile.threads) %}

// Those of w and then those of x. They wait in registers until `staged` has room after the strips.
const SCALES = {{ tile.strip_cells }}u;
var<private> my_scales: array<f32, {{ loads | length }}>;

fn fetch_scales(tile: Tile, thread: u32) {
{% for first in loads %}
    if {{ first }}u + thread < COLUMNS {
        my_scales[{{ loop.index0 }}] = scale_of_w(tile, {{ first }}u + thread);
    } else if {{ first }}u + thread < COLUMNS + ROWS {
        my_scales[{{ loop.index0 }}] = scale_of_x(tile, {{ first }}u + thread - COLUMNS);
    }
{% endfor %}
}

// Threads may not write parts of one cell, so every fourth gathers its neighbours'.
fn stage_scales(thread: u32) {
{% for first in loads %}
    {
        let pair = vec2f(my_scales[{{ loop.index0 }}], exchange(my_scales[{{ loop.index0 }}], 1u));
        let four = vec4f(pair, exchange(pair.x, 2u), exchange(pair.y, 2u));
        if thread % 4u == 0u && {{ first }}u + thread < COLUMNS + ROWS {
            stage_word(SCALES + ({{ first }}u + thread) / 4u * WORD_CELLS, bitcast<vec4u>(four));
        }
    }
{% endfor %}
    workgroupBarrier();
}

fn scales_of(column: u32) -> Octet {
    let at = SCALES + column / 4u * WORD_CELLS;
    return Octet(bitcast<vec4f>(staged_word(at)), bitcast<vec4f>(staged_word(at + WORD_CELLS)));
}

fn true_sums(sums: Octet, row: u32, of_columns: Octet) -> Octet {
    const CELL = 4u / WORD_CELLS;
    return product(sums * bitcast<f32>(staged[SCALES + (COLUMNS + row) / CELL][row % CELL]), of_columns);
}
{% else %}
fn fetch_scales(tile: Tile, thread: u32) {}

fn stage_scales(thread: u32) {}

fn scales_of(column: u32) -> Octet {
    return splat(p.x.scale * p.w.scale);
}

fn true_sums(sums: Octet, row: u32, of_columns: Octet) -> Octet {
    return product(sums, of_columns);
}
{% endif %}
