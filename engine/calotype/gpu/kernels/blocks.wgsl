// What both portable kernels share: left · rightᵀ, a slice of two 16-byte words at a time.
// A thread sums `block` rows of left, DOWNS apart, by one octet of the rows of right.

const DOWNS = {{ tile.downs }}u;
const ACROSSES = {{ tile.acrosses }}u;
const LEFT_ROWS = DOWNS * {{ block }}u;
// `staged` is a stack of planes. Each holds one cell of every row of left, then of right.
const PLANE = {{ tile.plane }}u;
const PLANES_A_WORD = {{ 1 if eight_bit else 2 }}u;

alias Cell = {{ "vec4u" if eight_bit or tile.half else "vec4f" }};
var<workgroup> staged: array<Cell, {{ tile.cells }}>;
{% if eight_bit %}
var<private> sums: array<array<vec4i, 2>, {{ block }}>;
{% else %}
var<private> sums: array<Octet, {{ block }}>;
{% endif %}

// Threads go in squares of four, so that neighbours read the same cells and are served together.
fn down_of(thread: u32) -> u32 {
    return thread / (2u * ACROSSES) * 2u + thread / 2u % 2u;
}

fn across_of(thread: u32) -> u32 {
    return thread / 4u % (ACROSSES / 2u) * 2u + thread % 2u;
}

// The smallest blocks are for GPUs with few registers, whose compilers must not load everything at
// once. They cannot know that there are rows, so they neither unroll this nor look across it.
fn not_unrolled(count: u32) -> u32 {
    return count * min(p.rows, 1u);
}

fn cell_of_right(row: u32) -> u32 {
    return LEFT_ROWS + row % 8u * (ACROSSES + 1u) + row / 8u;
}

{% if in_halves is not defined %}
fn numbers_at(cell: u32) -> {{ "vec4u" if eight_bit else "vec4f" }} {
    return {{ "bitcast<vec4f>" if tile.half }}(staged[cell]);
}

fn put(cell: u32, numbers: vec4f) {
    staged[cell] = {{ "bitcast<Cell>" if eight_bit or tile.half }}(numbers);
}

// A thread stages word `thread % 2` of row `above + thread / 2`, if there is such a row.
fn stage_left(thread: u32, above: u32, word: vec4u) {
    let row = above + thread / 2u;
    let at = thread % 2u * PLANES_A_WORD * PLANE + row;
    if above + DOWNS * ACROSSES / 2u <= LEFT_ROWS || row < LEFT_ROWS {
{% if eight_bit %}
        staged[at] = word;
{% else %}
        put(at, widen(word)[0]);
        put(at + PLANE, widen(word)[1]);
{% endif %}
    }
}

// Pairs are swapped, so that the two factors of a product land in different banks of registers.
fn stage_right(thread: u32, above: u32, word: vec4u) {
    let row = above + thread / 2u;
    let at = thread % 2u * PLANES_A_WORD * PLANE + cell_of_right(row);
    if above + DOWNS * ACROSSES / 2u <= ACROSSES * 8u || row < ACROSSES * 8u {
{% if eight_bit %}
        staged[at] = word.yxwz;
{% else %}
        put(at, widen(word)[0].yxwz);
        put(at + PLANE, widen(word)[1].yxwz);
{% endif %}
    }
}

fn multiply_plane(thread: u32, plane: u32) {
    let left = plane * PLANE + down_of(thread);
    let right = plane * PLANE + LEFT_ROWS + across_of(thread);
{% for i in range(block) %}
    let a{{ i }} = numbers_at(left + {{ i }}u * DOWNS);
{% endfor %}
{% if block <= 2 %}
    {% for pair in range(0, 8, 2) %}
    if not_unrolled({{ pair + 1 }}u) == {{ pair + 1 }}u {
        {% for j in (pair, pair + 1) %}
        let b{{ j }} = numbers_at(right + {{ j }}u * (ACROSSES + 1u)).yxwz;
            {% for i in range(block) %}{% for c in "xyzw" %}
        sums[{{ i }}][{{ j // 4 }}][{{ j % 4 }}] += {{ ("dot4I8Packed(%s, %s)" if eight_bit else "%s * %s") % ("a%d.%s" % (i, c), "b%d.%s" % (j, c)) }};
            {% endfor %}{% endfor %}
        {% endfor %}
    }
    {% endfor %}
{% endif %}
{% for half in (0, 1) if block > 2 %}
    {
    {% for j in range(4) %}
        let b{{ j }} = numbers_at(right + {{ 4 * half + j }}u * (ACROSSES + 1u)).yxwz;
    {% endfor %}
    {% for i in range(block) %}{% for c in "xyzw" %}
        {% if eight_bit %}
        sums[{{ i }}][{{ half }}] += vec4i({% for j in range(4) %}dot4I8Packed(a{{ i }}.{{ c }}, b{{ j }}.{{ c }}), {% endfor %});
        {% else %}
        sums[{{ i }}][{{ half }}] = fma(vec4f(a{{ i }}.{{ c }}), vec4f(b0.{{ c }}, b1.{{ c }}, b2.{{ c }}, b3.{{ c }}), sums[{{ i }}][{{ half }}]);
        {% endif %}
    {% endfor %}{% endfor %}
    }
{% endfor %}
}

fn multiply_slice(thread: u32, words: u32) {
{% if block > 2 %}
    for (var word = 0u; word < words; word++) {
    {% for plane in range(1 if eight_bit else 2) %}
        multiply_plane(thread, word * PLANES_A_WORD + {{ plane }}u);
    {% endfor %}
    }
{% else %}
    for (var plane = 0u; plane < not_unrolled(words * PLANES_A_WORD); plane++) {
        multiply_plane(thread, plane);
    }
{% endif %}
}
{% endif %}
