// The portable matmul in f16, which most GPUs do at twice the rate. Sums stay in f16 for only
// half of RUN terms, and then move into f32.
//
// x is boosted so that no small product is lost. If a sum then overflows, the tile begins again
// with less boost.
{% import "half_blocks.wgsl" as half_blocks %}

const RUN = 128u;
const LESS = 256.0;
const LEAST_BOOST = 0x1p-13;

var<private> boost: f32;
var<workgroup> overflowed: u32;
{{ half_blocks.halves(block) }}
fn stage(thread: u32) {
    let plane = thread % WORDS * PLANE;
{% for above in range(0, tile.rows, tile.rows_at_once) %}
    staged[plane + {{ above }}u + thread / WORDS] = boosted(x_next[{{ loop.index0 }}], f16(boost));
{% endfor %}
{% for above in range(0, tile.columns, tile.rows_at_once) %}
    staged[plane + cell_of_right({{ above }}u + thread / WORDS)] = w_next[{{ loop.index0 }}].yxwz;
{% endfor %}
}

fn sum_boosted(tile: Tile, thread: u32) {
    sums = array<Octet, {{ block }}>();
    begin_fetching(tile, thread);
    fetch(tile.end);
    stage(thread);
    for (var run = tile.first; run < tile.end; run += RUN) {
        halves = Halves();
        for (var done = run; done < min(run + RUN, tile.end); done += DEPTH) {
            workgroupBarrier();
            fetch(tile.end);
{{ half_blocks.multiply(block, "WORDS") }}
            workgroupBarrier();
            stage(thread);
        }
{% for i in range(block) %}
        sums[{{ i }}] += joined_halves(halves[{{ i }}]);
{% endfor %}
    }
}

fn sum_tile(tile: Tile, thread: u32) {
    boost = min(p.x.scale, 128.0) * 16.0;
    loop {
        overflowed = 0u;
        sum_boosted(tile, thread);
        let total = sum_of(sums[0]{% for i in range(1, block) %} + sums[{{ i }}]{% endfor %});
        if !is_finite(total) && boost / LESS >= LEAST_BOOST {
            overflowed = 1u;
        }
        if workgroupUniformLoad(&overflowed) == 0u {
            break;
        }
        boost /= LESS;
    }
{% for i in range(block) %}
    sums[{{ i }}] *= 1.0 / boost;
{% endfor %}
}
