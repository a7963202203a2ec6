{# The main loop of matmul_matrix.wgsl for a patch. Each turn sums one column of taps, whose matrices
   of x are the same but for a line. Its last products are held back, to overlap the next's staging. #}
{% set side = 2 if folded else 3 %}
{% set held = acrosses[-4:] %}
{% macro multiply_held(columns) %}
    {% for j in columns %}{% for i in downs %}
        sums{{ i }}_{{ j }} = multiply_add(held_a{{ i }}, held_b{{ j }}, sums{{ i }}_{{ j }});
    {% endfor %}{% endfor %}
{% endmacro %}
    let channels = p.w.columns / (SIDE * SIDE);
    let end = channels / DEPTH * (tile.part + 1u) / p.parts * DEPTH;
    var channel = channels / DEPTH * tile.part / p.parts * DEPTH;
    var tap = 0u;  // from the left
    begin_fetching(tile, thread);
    fetch_w(channel);
    fetch_x(channel);
    stage_w(thread);
    stage_x(thread);
    let x_at = top / MATRIX_ROWS * SLICE + layer * {{ tile.steps }}u * STEP;
    let w_at = W_AT + left / MATRIX_COLUMNS * SLICE + layer * {{ tile.steps }}u * STEP;
{% for i in downs %}
    var held_a{{ i }} = Left();
{% endfor %}
{% for j in held %}
    var held_b{{ j }} = Right();
{% endfor %}
    loop {
        workgroupBarrier();
        let is_last = tap == SIDE - 1u;
        let next_tap = select(tap + 1u, 0u, is_last);
        channel += select(0u, DEPTH, is_last);
{% for s in steps %}{% for down in range(side) %}
    {% for line in (downs if down == 0 else [downs[-1] + down]) %}
        let a{{ s }}_{{ line }} = load_left(x_at + tap * X_PITCH + {{ line }}u * SLICE + {{ s }}u * STEP, X_PITCH);
    {% endfor %}
    {% for j in acrosses %}
        {% set b = "b%d_%d_%d" % (s, down, j) %}
        let {{ b }} = load_transposed(w_at + ({{ down }}u * W_MATRICES + {{ j }}u) * SLICE + {{ s }}u * STEP, W_PITCH);
        {% if (s, down, j) == (0, 0, 0) %}
{{ multiply_held(held[held | length // 2:]) }}
        if channel < end {
            fetch_w(next_tap * channels + channel);
            if is_last {
                fetch_x(channel);
            }
        }
        {% endif %}
        {% if (s, down) == (steps[-1], side - 1) and j in held %}
        held_b{{ j }} = {{ b }};
        {% else %}
            {% for i in downs %}
        sums{{ i }}_{{ j }} = multiply_add(a{{ s }}_{{ i + down }}, {{ b }}, sums{{ i }}_{{ j }});
            {% endfor %}
        {% endif %}
    {% endfor %}
{% endfor %}{% endfor %}
{% for i in downs %}
        held_a{{ i }} = a{{ steps[-1] }}_{{ i + side - 1 }};
{% endfor %}
        workgroupBarrier();
        if is_last {
            stage_x(thread);
        }
        stage_w(thread);
{{ multiply_held(held[:held | length // 2]) }}
        tap = next_tap;
        if channel >= end {
            break;
        }
    }
{{ multiply_held(held[held | length // 2:]) }}
