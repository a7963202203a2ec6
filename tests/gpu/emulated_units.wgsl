// Stands in for matrix_units.wgsl, so that kernels for any matrix shape and lanes run anywhere.
//
// A lane holds some columns of one row of a Sums. So of a Left it needs that row, and of a Right
// those columns. Loops have bounds that the compiler cannot see, which keeps the code small.
{% set bytes = {"f16": 2, "f32": 4, "i8": 1}[shape.operands] %}

const OWNED = {{ shape.rows * shape.columns // shape.lanes }}u;

alias Left = array<f32, {{ shape.depth }}>;
alias Right = array<Left, OWNED>;
alias Sums = array<f32, OWNED>;  // exact for the short 8-bit sums of a test

var<private> my_thread: u32;
var<workgroup> exchanged: array<f32, {{ tile.threads }}>;

fn opaque(count: u32) -> u32 {
    return count * min(p.rows, 1u);
}

fn my_row() -> u32 {
    return my_thread % {{ shape.rows }}u;
}

fn my_column(n: u32) -> u32 {
    return my_thread % {{ shape.lanes }}u / {{ shape.rows }}u * OWNED + n;
}

fn operand(row_at: u32, column: u32) -> f32 {
    let byte = column * {{ bytes }}u;
    let word = staged[row_at + byte / {{ shape.cell_bytes }}u][byte % {{ shape.cell_bytes }}u / 4u];
{% if shape.operands == "f16" %}
    return unpack2x16float(word >> (byte % 4u * 8u)).x;
{% elif shape.operands == "i8" %}
    return f32(extractBits(bitcast<i32>(word), byte % 4u * 8u, 8u));
{% else %}
    return bitcast<f32>(word);
{% endif %}
}

fn load_left(at: u32, pitch: u32) -> Left {
    var left = Left();
    for (var k = 0u; k < opaque({{ shape.depth }}u); k++) {
        left[k] = operand(at + my_row() * pitch, k);
    }
    return left;
}

{% for name, place in (("load_right", "k * pitch, column"), ("load_transposed", "column * pitch, k")) %}
fn {{ name }}(at: u32, pitch: u32) -> Right {
    var right = Right();
    for (var item = 0u; item < opaque(OWNED * {{ shape.depth }}u); item++) {
        let k = item / OWNED;
        let column = my_column(item % OWNED);
        right[item % OWNED][k] = operand(at + {{ place }});
    }
    return right;
}

{% endfor %}
fn load_sums(at: u32, pitch: u32) -> Sums {
    var sums = Sums();
    for (var n = 0u; n < opaque(OWNED); n++) {
        sums[n] = bitcast<f32>(staged[at + my_row() * pitch + my_column(n) / 4u][my_column(n) % 4u]);
    }
    return sums;
}

fn store_sums(at: u32, pitch: u32, sums: Sums) {
    var mine = sums;
    for (var n = 0u; n < opaque(OWNED); n++) {
        let bits = bitcast<u32>({{ shape.sums }}(mine[n]));
        staged[at + my_row() * pitch + my_column(n) / 4u][my_column(n) % 4u] = bits;
    }
}

fn multiply_add(left: Left, right: Right, sums: Sums) -> Sums {
    var a = left;
    var b = right;
    var result = sums;
    for (var item = 0u; item < opaque(OWNED * {{ shape.depth }}u); item++) {
        result[item % OWNED] += a[item / OWNED] * b[item % OWNED][item / OWNED];
    }
    return result;
}

fn exchange(number: f32, distance: u32) -> f32 {
    exchanged[my_thread] = number;
    workgroupBarrier();
    let other = exchanged[my_thread ^ distance];
    workgroupBarrier();
    return other;
}

fn subgroup_barrier() {
    workgroupBarrier();
}
