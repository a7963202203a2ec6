// The workgroup memory of a kernel on matrix units, and how threads write and read it.

const LANES = {{ shape.lanes }}u;
const WORD_CELLS = {{ shape.cells(16 if shape.operands == "i8" else 8) }}u;
const OCTET_CELLS = {{ shape.cells_of_sums(8) }}u;  // of sums

var<workgroup> staged: array<vec{{ shape.cell_bytes // 4 }}u, {{ tile.cells }}>;

// A word is 16 bytes of an operand: eight f16, or sixteen 8-bit codes.
fn stage_word(at: u32, word: vec4u) {
{% if shape.operands == "f32" %}
    staged[at] = bitcast<vec4u>(widen(word)[0]);
    staged[at + 1u] = bitcast<vec4u>(widen(word)[1]);
{% elif shape.cell_bytes == 8 %}
    staged[at] = word.xy;
    staged[at + 1u] = word.zw;
{% else %}
    staged[at] = word;
{% endif %}
}

fn staged_word(at: u32) -> vec4u {
    return {{ "vec4u(staged[at], staged[at + 1u])" if shape.cell_bytes == 8 else "staged[at]" }};
}

fn four_sums(at: u32) -> vec4f {
    return vec4f(bitcast<vec4<{{ shape.sums }}>>(staged_word(at)));
}

fn staged_sums(at: u32) -> Octet {
    return Octet(four_sums(at), four_sums(at + OCTET_CELLS / 2u));
}
