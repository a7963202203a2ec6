// x · wᵀ in plain f32 arithmetic.
{% from "entry.wgsl" import entry %}
{% set block = tile.block_rows %}
{% set downs, acrosses = tile.rows // block, tile.columns // 8 %}
{% set threads = downs * acrosses %}
{% set batch = 2 %}
{% include "prelude.wgsl" %}
{% include "epilogue.wgsl" %}
{% include "tiles.wgsl" %}
{% include "blocks.wgsl" %}

fn stage(thread: u32) {
{% for above in range(0, tile.rows, threads // 2) %}
    stage_left(thread, {{ above }}u, x_next[{{ loop.index0 }}]);
{% endfor %}
{% for above in range(0, tile.columns, threads // 2) %}
    stage_right(thread, {{ above }}u, w_next[{{ loop.index0 }}]);
{% endfor %}
}

fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    begin_fetching(tile, thread);
    fetch(tile.end);
    stage(thread);
    for (var done = tile.first; done < tile.end; done += 16u) {
        workgroupBarrier();
        fetch(tile.end);
        multiply(thread, 0u);
        multiply(thread, 1u);
        workgroupBarrier();
        stage(thread);
    }

    // Constant indices keep the sums in registers.
    for (var i = 0u; i < {{ block }}u; i += 2u) {
        var numbers = Batch();
{% for i in range(0, block, 2) %}
        if i == {{ i }}u {
            numbers = Batch(sums[{{ i }}], sums[{{ i + 1 }}]);
        }
{% endfor %}
        let scale = p.x.scale * p.w.scale;
        let place = vec2u(tile.top + down_of(thread) + i * {{ downs }}u, tile.left + across_of(thread) * 8u);
        let places = Places(place, place + vec2u({{ downs }}u, 0u));
        finish(Batch(numbers[0] * scale, numbers[1] * scale), places, tile.part * p.rows);
    }
}

{{ entry(threads) }}
