// The slices of both operands in the workgroup memory of a matmul on matrix units.
{% include "tiles.wgsl" %}

const PITCH = {{ tile.pitch }}u;  // in cells

// Where a row begins, within the slice of an operand that has `count` rows.
fn cell_of(row: u32, count: u32) -> u32 {
{% if tile.abreast == 1 %}
    return row * PITCH;
{% else %}
    let lines = count / ABREAST;
    return row % lines * PITCH + row / lines * WORDS * WORD_CELLS;
{% endif %}
}

fn stage(thread: u32) {
    let at = cell_of(thread / WORDS, ROWS_AT_ONCE) + thread % WORDS * WORD_CELLS;
{% for name, count, above in (("x", tile.rows, 0), ("w", tile.columns, tile.rows)) %}
    {% for row in range(0, count, tile.rows_at_once) %}
    {% if row + tile.rows_at_once > count %}if thread < {{ count - row }}u * WORDS {% endif %}{
        stage_word(at + {{ above + row }}u / ABREAST * PITCH, {{ name }}_next[{{ loop.index0 }}]);
    }
    {% endfor %}
{% endfor %}
}
