// The portable matmul in f16, which most GPUs do at twice the rate. Sums stay in f16 for only
// RUN terms, and then move into f32. One instruction serves two neighbouring columns.
//
// x is boosted so that no small product is lost. If a sum then overflows, the tile begins again
// with less boost.

const RUN = 64u;
const LESS = 256.0;
const LEAST_BOOST = 0x1p-13;

var<private> boost: f32;
var<private> halves: array<array<vec2h, 4>, {{ block }}>;
var<workgroup> overflowed: u32;

// Two columns' numbers at two depths, as a pair for each depth.
fn paired(first: u32, second: u32) -> vec2u {
    return vec2u((first & 0xffffu) | (second << 16u), (first >> 16u) | (second & 0xffff0000u));
}

fn stage(thread: u32) {
    let plane = thread % WORDS * PLANE;
{% for above in range(0, tile.rows, tile.rows_at_once) %}
    staged[plane + {{ above }}u + thread / WORDS] = vec4u(
    {% for c in "xyzw" %}
        bitcast<u32>(bitcast<vec2h>(x_next[{{ above // tile.rows_at_once }}].{{ c }}) * f16(boost)),
    {% endfor %}
    );
{% endfor %}
{% for above in range(0, tile.columns, 2 * tile.rows_at_once) %}
    {
        let column = {{ above }}u + thread / WORDS * 2u;
        let at = plane + LEFT_ROWS + column % 8u * (ACROSSES + 1u) + column / 8u;
        let a = w_next[{{ 2 * loop.index0 }}];
        let b = w_next[{{ 2 * loop.index0 + 1 }}];
        staged[at] = vec4u(paired(a.x, b.x), paired(a.y, b.y));
        staged[at + ACROSSES + 1u] = vec4u(paired(a.z, b.z), paired(a.w, b.w));
    }
{% endfor %}
}

fn multiply_word(thread: u32, word: u32) {
    let right = word * PLANE + LEFT_ROWS + across_of(thread);
{% for i in range(block) %}
    let a{{ i }} = staged[word * PLANE + down_of(thread) + {{ i }}u * DOWNS];
{% endfor %}
{% for cell in range(8) %}
    {{ "if not_unrolled(%du) == %du " % (cell + 1, cell + 1) if block <= 2 }}{
        let b = staged[right + {{ cell }}u * (ACROSSES + 1u)];
    {% for n in range(4) %}{% for i in range(block) %}
        {% set depth, sum = cell % 2 * 4 + n, "halves[%d][%d]" % (i, cell // 2) %}
        {{ sum }} = fma(bitcast<vec2h>(a{{ i }}[{{ depth // 2 }}]).{{ "xy"[depth % 2] * 2 }}, bitcast<vec2h>(b[{{ n }}]), {{ sum }});
    {% endfor %}{% endfor %}
    }
{% endfor %}
}

fn sum_boosted(tile: Tile, thread: u32) {
    sums = array<Octet, {{ block }}>();
    begin_fetching(tile, thread);
    fetch(tile.end);
    stage(thread);
    for (var run = tile.first; run < tile.end; run += RUN) {
        halves = array<array<vec2h, 4>, {{ block }}>();
        for (var done = run; done < min(run + RUN, tile.end); done += DEPTH) {
            workgroupBarrier();
            fetch(tile.end);
{% if block > 4 %}
    {% for word in range(tile.words) %}
            multiply_word(thread, {{ word }}u);
    {% endfor %}
{% else %}
            for (var word = 0u; word < not_unrolled(WORDS); word++) {
                multiply_word(thread, word);
            }
{% endif %}
            workgroupBarrier();
            stage(thread);
        }
{% for i in range(block) %}
        sums[{{ i }}] += Octet({% for pair in (0, 2) %}vec4f(vec4h(halves[{{ i }}][{{ pair }}], halves[{{ i }}][{{ pair + 1 }}])), {% endfor %});
{% endfor %}
    }
}

fn sum_tile(tile: Tile, thread: u32) {
    boost = min(p.x.scale, 128.0) * 16.0;
    loop {
        overflowed = 0u;
        sum_boosted(tile, thread);
        let total = sum_of(sums[0]{% for i in range(1, block) %} + sums[{{ i }}]{% endfor %});
        if (bitcast<u32>(total) & 0x7f800000u) == 0x7f800000u && boost / LESS >= LEAST_BOOST {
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
