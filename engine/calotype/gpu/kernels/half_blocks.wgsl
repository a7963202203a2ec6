{# A thread's block of sums in f16. One instruction serves two neighbouring terms of a sum. #}
{% macro halves(block) %}
alias Halves = array<array<vec2h, 8>, {{ block }}>;
var<private> halves: Halves;

fn boosted(word: vec4u, boost: f16) -> vec4u {
    return vec4u({% for c in "xyzw" %}bitcast<u32>(bitcast<vec2h>(word.{{ c }}) * boost), {% endfor %});
}

fn joined_halves(row: array<vec2h, 8>) -> Octet {
    return Octet({% for j in range(8) %}f32(row[{{ j }}].x + row[{{ j }}].y), {% endfor %});
}

fn is_finite(sum: f32) -> bool {
    return (bitcast<u32>(sum) & 0x7f800000u) != 0x7f800000u;
}
{% endmacro %}

{# Adds the products of the slice's first `words` planes. A cell on the right holds eight terms of
   one column, swapped as in `stage_right`, or if `paired` two terms of each of four columns. #}
{% macro multiply(block, words, paired=false) %}
    {% for word in range(4 if block > 2 else 1) %}
    {{ "for (var word = 0u; word < not_unrolled(%s); word++) " % words if block <= 2 }}{
        {{ "let word = %du;" % word if block > 2 }}
        {% for i in range(block) %}
        let a{{ i }} = staged[word * PLANE + down_of(thread) + {{ i }}u * DOWNS];
        {% endfor %}
        {% for cell in range(8) %}
        {{ "if not_unrolled(%du) == %du " % (cell + 1, cell + 1) if block <= 2 }}{
            let b = staged[word * PLANE + LEFT_ROWS + across_of(thread) + {{ cell }}u * (ACROSSES + 1u)]{{ ".yxwz" if not paired }};
            {% for n in range(4) %}{% for i in range(block) %}
                {% set sum = "halves[%d][%d]" % (i, cell % 2 * 4 + n if paired else cell) %}
            {{ sum }} = fma(bitcast<vec2h>(a{{ i }}[{{ cell // 2 if paired else n }}]), bitcast<vec2h>(b[{{ n }}]), {{ sum }});
            {% endfor %}{% endfor %}
        }
        {% endfor %}
    }
    {% endfor %}
{% endmacro %}
