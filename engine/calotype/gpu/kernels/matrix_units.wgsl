// All that the kernels know of matrix units. Matrices come from and go to the cells of `staged`.
enable f16;
enable subgroups;
{% if shape.pinned %}
enable subgroup_size_control;
{% endif %}
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);

alias Left = subgroup_matrix_left<{{ shape.operands }}, {{ shape.depth }}, {{ shape.rows }}>;
alias Right = subgroup_matrix_right<{{ shape.operands }}, {{ shape.columns }}, {{ shape.depth }}>;
alias Sums = subgroup_matrix_result<{{ shape.sums }}, {{ shape.columns }}, {{ shape.rows }}>;

fn load_left(at: u32, pitch: u32) -> Left {
    return subgroupMatrixLoad<Left, row_major>(&staged, at, pitch);
}

fn load_right(at: u32, pitch: u32) -> Right {
    return subgroupMatrixLoad<Right, row_major>(&staged, at, pitch);
}

fn load_transposed(at: u32, pitch: u32) -> Right {
    return subgroupMatrixLoad<Right, col_major>(&staged, at, pitch);
}

fn load_sums(at: u32, pitch: u32) -> Sums {
    return subgroupMatrixLoad<Sums, row_major>(&staged, at, pitch);
}

fn store_sums(at: u32, pitch: u32, sums: Sums) {
    subgroupMatrixStore<row_major>(&staged, at, sums, pitch);
}

fn multiply_add(left: Left, right: Right, sums: Sums) -> Sums {
    return subgroupMatrixMultiplyAccumulate(left, right, sums);
}

// The number that lane `this ^ distance` gives.
fn exchange(number: f32, distance: u32) -> f32 {
    return subgroupShuffleXor(number, distance);
}
{% if half_sums is defined %}

alias HalfSums = subgroup_matrix_result<f16, {{ shape.columns }}, {{ shape.rows }}>;

fn multiply_add_halves(left: Left, right: Right, sums: HalfSums) -> HalfSums {
    return subgroupMatrixMultiplyAccumulate(left, right, sums);
}

fn store_half_sums(at: u32, pitch: u32, sums: HalfSums) {
    subgroupMatrixStore<row_major>(&staged, at, sums, pitch);
}
{% endif %}

// Lets a subgroup read cells that it wrote, or write those that it read. WGSL has no barrier for
// one subgroup, and none is needed: its lanes reach workgroup memory together and in order.
fn subgroup_barrier() {}
