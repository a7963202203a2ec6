enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);

alias Left = subgroup_matrix_left<f16, {{ units.size }}, {{ units.size }}>;
alias Right = subgroup_matrix_right<f16, {{ units.size }}, {{ units.size }}>;
alias Sums = subgroup_matrix_result<f32, {{ units.size }}, {{ units.size }}>;
