// The portable attention in f16, which most GPUs do at twice the rate. Both of its matmuls go
// through slices of four words, and no sum in f16 has more than 64 terms.
// From the first score that is too large for f16's digits, keys are scored in f32.
// It fails if a sum overflows.
{% import "half_blocks.wgsl" as half_blocks %}
{% set at_once = tile.threads // 4 %}
{% set query_loads = range(0, tile.queries, at_once) %}
{% set key_loads = range(0, tile.keys, at_once) %}
{% set value_loads = range(32 // tile.downs) %}

const LARGEST_TOP = 32.0;
const LARGEST_FACTOR = 32768.0;

var<private> next_left: array<vec4u, {{ query_loads | length }}>;
var<private> next_right: array<vec4u, {{ key_loads | length }}>;
var<workgroup> unfit: u32;
{{ half_blocks.halves(block) }}
fn fetch_factors(share: Share, key: u32, first: u32, thread: u32) {
    let column = first + thread % 4u * 8u;
{% for above in query_loads %}
    next_left[{{ loop.index0 }}] = vec4u();
{% endfor %}
{% for above in key_loads %}
    next_right[{{ loop.index0 }}] = vec4u();
{% endfor %}
    if column < p.width {
{% for above in query_loads %}
        next_left[{{ loop.index0 }}] = query_at(share, thread / 4u + {{ above }}u, column);
{% endfor %}
{% for above in key_loads %}
        next_right[{{ loop.index0 }}] = key_at(share, key + thread / 4u + {{ above }}u, column);
{% endfor %}
    }
}

fn stage_factors(thread: u32, boost: f16) {
    let plane = thread % 4u * PLANE;
{% for above in query_loads %}
    {{ "if thread / 4u < QUERIES " if at_once > tile.queries }}{
        staged[plane + {{ above }}u + thread / 4u] = boosted(next_left[{{ loop.index0 }}], boost);
    }
{% endfor %}
{% for above in key_loads %}
    staged[plane + cell_of_right({{ above }}u + thread / 4u)] = next_right[{{ loop.index0 }}].yxwz;
{% endfor %}
}

// Two keys' values in two columns, as a pair for each column.
fn paired(first: u32, second: u32) -> vec2u {
    return vec2u((first & 0xffffu) | (second << 16u), (first >> 16u) | (second & 0xffff0000u));
}

// A thread fetches the values of neighbouring keys, to stage them in pairs.
fn slot_of(thread: u32, load: u32) -> u32 {
    return (thread / ACROSSES + load / 2u * DOWNS) * 2u + load % 2u;
}

fn fetch_values(share: Share, key: u32, thread: u32) {
    if key < p.keys {
{% for n in value_loads %}
        next_right[{{ n }}] = value_at(share, key + slot_of(thread, {{ n }}u), thread % ACROSSES);
{% endfor %}
    }
}

// A plane holds eight keys.
fn stage_values(thread: u32) {
{% for n in value_loads[::2] %}
    {
        let slot = slot_of(thread, {{ n }}u);
        let at = slot / 8u * PLANE + cell_of_right(thread % ACROSSES * 8u + slot % 8u);
        let a = next_right[{{ n }}];
        let b = next_right[{{ n + 1 }}];
        staged[at] = vec4u(paired(a.x, b.x), paired(a.y, b.y));
        staged[at + ACROSSES + 1u] = vec4u(paired(a.z, b.z), paired(a.w, b.w));
    }
{% endfor %}
}

// Leaves the scores in `sums`.
fn score_in_halves(share: Share, key: u32, thread: u32) {
    // With the boost the sums are nearly the scores, so none that matters underflows.
    let boost = max(bitcast<f32>(bitcast<u32>(score_factor()) & 0x7f800000u), 1.0);
    halves = Halves();
    fetch_factors(share, key, 0u, thread);
    for (var first = 0u; first < p.width; first += 32u) {
        workgroupBarrier();
        stage_factors(thread, f16(boost));
        workgroupBarrier();
        fetch_factors(share, key, first + 32u, thread);
{{ half_blocks.multiply(block, "min((p.width - first) / 8u, 4u)") }}
    }
{% for i in range(block) %}
    sums[{{ i }}] = joined_halves(halves[{{ i }}]) * (1.0 / boost);
{% endfor %}
    add_biases(share, key, thread);
}

// Adds the keys whose weights are in `sums` to the output.
fn attend_in_halves(share: Share, key: u32, thread: u32) {
    let boost = clamp(p.v.scale, 1.0, 128.0);
{% for i in range(block) %}
    let weights{{ i }} = narrow(sums[{{ i }}] * boost);
{% endfor %}
    let end = min(KEYS, p.keys - key);
    halves = Halves();
    for (var first = 0u; first < end; first += 32u) {
        workgroupBarrier();
        stage_values(thread);
        if across_of(thread) / 4u == first / 32u {
{% for i in range(block) %}
            staged[across_of(thread) % 4u * PLANE + down_of(thread) + {{ i }}u * DOWNS] = weights{{ i }};
{% endfor %}
        }
        workgroupBarrier();
        if first + 32u < end {
            fetch_values(share, key + first + 32u, thread);
        }
{{ half_blocks.multiply(block, "4u", paired=true) }}
    }
{% for i in range(block) %}
    output[{{ i }}][0] += joined_halves(halves[{{ i }}]) * (1.0 / boost);
{% endfor %}
}

// Whether that holds for any thread, or has since `unfit` was cleared.
fn is_unfit(here: bool) -> bool {
    if here {
        unfit = 1u;
    }
    return workgroupUniformLoad(&unfit) != 0u;
}

fn succeeds_in_halves(share: Share, thread: u32) -> bool {
    var careful = score_factor() > LARGEST_FACTOR;
    unfit = 0u;
    begin();
    for (var key = 0u; key < p.keys; key += KEYS) {
        let before = top;
        if !careful {
            score_in_halves(share, key, thread);
            raise_top(thread);
            careful = is_unfit({% for i in range(block) %}{{ " | " if i }}(abs(top[{{ i }}]) > LARGEST_TOP){% endfor %});
        }
        if careful {
            top = before;
            score(share, key, thread);
            raise_top(thread);
        }
        fetch_values(share, key, thread);
        weigh(before);
        attend_in_halves(share, key, thread);
    }
    unfit = 0u;
    workgroupBarrier();
    let all = sum_of(output[0][0]{% for i in range(1, block) %} + output[{{ i }}][0]{% endfor %});
    return !is_unfit(!is_finite(all));
}
