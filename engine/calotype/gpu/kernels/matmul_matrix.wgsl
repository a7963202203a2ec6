// x · wᵀ on matrix units. Each subgroup owns a block of the tile and keeps its sums in registers.
{% from "entry.wgsl" import entry %}
{% set size = units.size %}
{% set across = tile.columns // tile.block_columns %}
{% set subgroups = tile.rows // tile.block_rows * across %}
{% set threads = subgroups * units.lanes %}
{% set octets = tile.depth // 8 %}
{% set rows_at_once = threads // octets %}
{% set pitch = octets + 1 %}{# one spare octet a row avoids bank conflicts #}
{% set slice = (tile.rows + tile.columns) * pitch %}
{% set sums_pitch = tile.block_columns // 4 + 1 %}
{% set batch = size * tile.block_columns // 8 // units.lanes %}
{% set downs = range(tile.block_rows // size) %}
{% set acrosses = range(tile.block_columns // size) %}
{% set steps = range(tile.depth // size) %}
{% include "matrix_units.wgsl" %}
{% include "prelude.wgsl" %}
{% include "epilogue.wgsl" %}
{% include "tiles.wgsl" %}

var<workgroup> staged: array<vec4u, {{ [slice, subgroups * size * sums_pitch] | max }}>;

fn stage(thread: u32) {
    let at = thread / {{ octets }}u * {{ pitch }}u + thread % {{ octets }}u;
{% for name, count, above in (("x", tile.rows, 0), ("w", tile.columns, tile.rows)) %}
    {% for row in range(0, count, rows_at_once) %}
    {% if row + rows_at_once > count %}if thread < {{ (count - row) * octets }}u {% endif %}{ staged[at + {{ (above + row) * pitch }}u] = {{ name }}_next[{{ loop.index0 }}]; }
    {% endfor %}
{% endfor %}
}

{% macro multiply(s) %}
    {% for j in acrosses %}{% for i in downs %}
        sums{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ s }}_{{ i }}, b{{ s }}_{{ j }}, sums{{ i }}_{{ j }});
    {% endfor %}{% endfor %}
{% endmacro %}
fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    let subgroup = thread / {{ units.lanes }}u;
    let top = subgroup / {{ across }}u * {{ tile.block_rows }}u;
    let left = subgroup % {{ across }}u * {{ tile.block_columns }}u;
{% for i in downs %}{% for j in acrosses %}
    var sums{{ i }}_{{ j }} = Sums();
{% endfor %}{% endfor %}
{% for s in steps %}
    {% for i in downs %}
    var a{{ s }}_{{ i }} = Left();
    {% endfor %}
    {% for j in acrosses %}
    var b{{ s }}_{{ j }} = Right();
    {% endfor %}
{% endfor %}

    begin_fetching(tile, thread);
    fetch(tile.end);
    stage(thread);
    let x_at = top * {{ pitch }}u;
    let w_at = ({{ tile.rows }}u + left) * {{ pitch }}u;
    // A slice is fetched and staged in the same turn. Were it staged in the next, NVIDIA's compiler
    // would move the loads there too, and their latency would no longer hide behind the products.
    // A slice's last products do wait for the next turn, where they fill the wait for its matrices.
    for (var done = tile.first; done < tile.end; done += {{ tile.depth }}u) {
        workgroupBarrier();
        fetch(tile.end);
{{ multiply(steps[-1]) }}
{% for s in steps %}
    {% for i in downs %}
        a{{ s }}_{{ i }} = subgroupMatrixLoad<Left, row_major>(&staged, x_at + {{ i * size * pitch + s * size // 8 }}u, {{ pitch }}u);
    {% endfor %}
    {% for j in acrosses %}
        b{{ s }}_{{ j }} = subgroupMatrixLoad<Right, col_major>(&staged, w_at + {{ j * size * pitch + s * size // 8 }}u, {{ pitch }}u);
    {% endfor %}
{% endfor %}
{% for s in steps[:-1] %}
{{ multiply(s) }}
{% endfor %}
        workgroupBarrier();
        stage(thread);
    }
{{ multiply(steps[-1]) }}

    // Threads cannot reach into a matrix, so the sums pass through workgroup memory in strips.
    let mine = subgroup * {{ size * sums_pitch }}u;
    for (var strip = 0u; strip < {{ downs | length }}u; strip++) {
        workgroupBarrier();
{% for i in downs %}
        if strip == {{ i }}u {
    {% for j in acrosses %}
            subgroupMatrixStore<row_major>(&staged, mine + {{ j * size // 4 }}u, sums{{ i }}_{{ j }}, {{ sums_pitch }}u);
    {% endfor %}
        }
{% endfor %}
        workgroupBarrier();
        var numbers = Batch();
        var places = Places();
{% for n in range(batch) %}
        {
            let item = thread % {{ units.lanes }}u + {{ n * units.lanes }}u;
            let row = item / {{ tile.block_columns // 8 }}u;
            let octet = item % {{ tile.block_columns // 8 }}u;
            let at = mine + row * {{ sums_pitch }}u + octet * 2u;
            numbers[{{ n }}] = Octet(bitcast<vec4f>(staged[at]), bitcast<vec4f>(staged[at + 1u])) * (p.x.scale * p.w.scale);
            places[{{ n }}] = vec2u(tile.top + top + strip * {{ size }}u + row, tile.left + left + octet * 8u);
        }
{% endfor %}
        finish(numbers, places, tile.part * p.rows);
    }
}

{{ entry(threads) }}
