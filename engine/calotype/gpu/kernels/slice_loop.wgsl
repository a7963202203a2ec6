{# The main loop of matmul_matrix.wgsl. Each turn sums one slice of both operands. #}
{% set last = steps[-1] %}
{% set long_turns = tile.steps > 2 %}{# in which a fetch arrives before the turn's end #}
{% set early, late = acrosses[:acrosses | length // 2], acrosses[acrosses | length // 2:] %}
{# Matrices cannot be kept in arrays, so the template writes out the loops over them. #}
{% macro load(s) %}
    {% set declaration = "" if s == last else "let " %}
    {% for i in downs %}
        {{ declaration }}a{{ s }}_{{ i }} = load_left(x_at + {{ i }}u * MATRIX_ROWS * PITCH + {{ s }}u * STEP, PITCH);
    {% endfor %}
    {% for j in acrosses %}
        {{ declaration }}b{{ s }}_{{ j }} = load_transposed(w_at + {{ j }}u * MATRIX_COLUMNS * PITCH + {{ s }}u * STEP, PITCH);
    {% endfor %}
{% endmacro %}
{% macro multiply(s, columns=acrosses) %}
    {% for j in columns %}{% for i in downs %}
        sums{{ i }}_{{ j }} = multiply_add(a{{ s }}_{{ i }}, b{{ s }}_{{ j }}, sums{{ i }}_{{ j }});
    {% endfor %}{% endfor %}
{% endmacro %}
    begin_fetching(tile, thread);
    fetch(tile.end);
    fetch_scales(tile, thread);
    stage(thread);
    let x_at = cell_of(top, ROWS) + layer * {{ tile.steps }}u * STEP;
    let w_at = ROWS / ABREAST * PITCH + cell_of(left, COLUMNS) + layer * {{ tile.steps }}u * STEP;
{% for i in downs %}
    var a{{ last }}_{{ i }} = Left();
{% endfor %}
{% for j in acrosses %}
    var b{{ last }}_{{ j }} = Right();
{% endfor %}
{% if not long_turns %}
    fetch(tile.end);
{% endif %}

    // Half of a slice's last products overlap the staging of the next, and half its first loads.
    var done = tile.first;
    loop {
        workgroupBarrier();
{{ load(0) if last }}
{{ multiply(last, late) }}
{% if long_turns %}
        // It never returns here. The branch keeps compilers from fetching before those products.
        if p.depth == 0u {
            return;
        }
        fetch(tile.end);
    {% for s in steps[1:] %}
{{ load(s) }}
{{ multiply(s - 1) }}
    {% endfor %}
{% else %}
{{ multiply(0) if last }}
{{ load(last) }}
{% endif %}
        workgroupBarrier();
        stage(thread);
{% if not long_turns %}
        fetch(tile.end);  // a whole turn before it is staged
{% endif %}
{{ multiply(last, early) }}
        done += DEPTH;
        if done >= tile.end {
            break;
        }
    }
{{ multiply(last, late) }}
