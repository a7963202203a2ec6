// x · wᵀ without matrix units: in f32, in f16, or by dot products of four 8-bit codes.
{% from "entry.wgsl" import entry with context %}
{% set block, eight_bit = tile.block_rows, tile.eight_bit %}
{% set batch = 2 if block > 2 else 1 %}
{% if tile.half %}
{% set in_halves = true %}
enable f16;
{% endif %}
{% if tile.lanes %}
enable subgroups;
enable subgroup_size_control;
{% endif %}
{% include "prelude.wgsl" %}
{% include "epilogue.wgsl" %}
{% include "tiles.wgsl" %}
{% include "blocks.wgsl" %}

{% if eight_bit %}
var<workgroup> scales: array<f32, COLUMNS>;  // of the tile's rows of w

{% endif %}
{% if tile.half %}
{% include "halves.wgsl" %}
{% else %}
fn stage(thread: u32) {
{% for side, name, count in (("left", "x", tile.rows), ("right", "w", tile.columns)) %}
    {% for above in range(0, count, tile.rows_at_once) %}
    stage_{{ side }}(thread, {{ above }}u, {{ name }}_next[{{ loop.index0 }}]);
    {% endfor %}
{% endfor %}
}

fn sum_tile(tile: Tile, thread: u32) {
    begin_fetching(tile, thread);
    fetch(tile.end);
{% if eight_bit %}
    for (var column = thread; column < COLUMNS; column += {{ tile.threads }}u) {
        scales[column] = scale_of_w(tile, column);
    }
{% endif %}
    stage(thread);
    for (var done = tile.first; done < tile.end; done += DEPTH) {
        workgroupBarrier();
        fetch(tile.end);
{% if block > 4 %}{# NVIDIA's compiler does not unroll it, and Intel's smaller blocks must not #}
    {% for plane in range(2 if eight_bit else 4) %}
        multiply_plane(thread, {{ plane }}u);
    {% endfor %}
{% else %}
        multiply_slice(thread, 2u);
{% endif %}
        workgroupBarrier();
        stage(thread);
    }
}
{% endif %}

fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    sum_tile(tile, thread);
    for (var i = 0u; i < {{ block }}u; i += {{ batch }}u) {
        // Constant indices keep the sums in registers.
        var numbers = Batch();
{% for i in range(0, block, batch) %}
        if i == {{ i }}u {
            numbers = Batch({% for n in range(i, i + batch) %}Octet(vec4f(sums[{{ n }}][0]), vec4f(sums[{{ n }}][1])), {% endfor %});
        }
{% endfor %}
        var places = Places();
{% for n in range(batch) %}
        let place{{ n }} = vec2u(down_of(thread) + (i + {{ n }}u) * DOWNS, across_of(thread) * 8u);
    {% if eight_bit %}
        numbers[{{ n }}] = product(numbers[{{ n }}] * scale_of_x(tile, place{{ n }}.x), Octet({% for m in range(8) %}scales[place{{ n }}.y + {{ m }}u], {% endfor %}));
    {% else %}
        numbers[{{ n }}] *= p.x.scale * p.w.scale;
    {% endif %}
        places[{{ n }}] = vec2u(row_at(tile, place{{ n }}.x), tile.left + place{{ n }}.y);
{% endfor %}
        finish(numbers, places, tile.part * p.rows);
    }
}

{{ entry(tile.threads, {"pinned": tile.lanes, "lanes": tile.lanes}) }}
