// What both portable kernels share: left · rightᵀ, a slice of 16 columns at a time.
// A thread sums `block` rows of left, `downs` apart, by one octet of the rows of right.
{% set pitch = downs * block + acrosses * 8 + 10 %}{# spare cells avoid bank conflicts #}

// [quad of columns][row of left, then row of right]
var<workgroup> staged: array<vec4f, {{ [4 * pitch, other_cells | default(0)] | max }}>;
var<private> sums: array<Octet, {{ block }}>;

// Threads go in squares of four, so that neighbours read the same cells and are served together.
fn down_of(thread: u32) -> u32 {
    return thread / {{ 2 * acrosses }}u * 2u + thread / 2u % 2u;
}

fn across_of(thread: u32) -> u32 {
    return thread / 4u % {{ acrosses // 2 }}u * 2u + thread % 2u;
}

// A thread stages octet `thread % 2` of row `above + thread / 2`.
fn stage_left(thread: u32, above: u32, halves: vec4u) {
    let at = thread % 2u * {{ 2 * pitch }}u + thread / 2u + above;
    let numbers = widen(halves);
    staged[at] = numbers[0];
    staged[at + {{ pitch }}u] = numbers[1];
}

// Pairs are swapped, so that the two factors of a product land in different banks of registers.
fn stage_right(thread: u32, above: u32, halves: vec4u) {
    let row = thread / 2u % 8u * {{ acrosses + 1 }}u + thread / 16u + above / 8u;
    let at = thread % 2u * {{ 2 * pitch }}u + {{ downs * block }}u + row;
    let numbers = widen(halves);
    staged[at] = numbers[0].yxwz;
    staged[at + {{ pitch }}u] = numbers[1].yxwz;
}

fn multiply(thread: u32, octet: u32) {
    let left = octet * {{ 2 * pitch }}u + down_of(thread);
    let right = octet * {{ 2 * pitch }}u + {{ downs * block }}u + across_of(thread);
{% for quad in (0, pitch) %}
    {
    {% for j in range(8) %}
        let b{{ j }} = staged[right + {{ quad + j * (acrosses + 1) }}u].yxwz;
    {% endfor %}
    {% for i in range(block) %}
        let a{{ i }} = staged[left + {{ quad + i * downs }}u];
        {% for c in "xyzw" %}
        sums[{{ i }}][0] = fma(vec4f(a{{ i }}.{{ c }}), vec4f(b0.{{ c }}, b1.{{ c }}, b2.{{ c }}, b3.{{ c }}), sums[{{ i }}][0]);
        sums[{{ i }}][1] = fma(vec4f(a{{ i }}.{{ c }}), vec4f(b4.{{ c }}, b5.{{ c }}, b6.{{ c }}, b7.{{ c }}), sums[{{ i }}][1]);
        {% endfor %}
    {% endfor %}
    }
{% endfor %}
}
