// four_NAME(row, column): four numbers of an operand, for `column` a multiple of 4.
{% for name, element in operands if element == "vec4u" %}
fn four_{{ name }}(row: u32, column: u32) -> vec4f {
    let at = index_{{ name }}(row, column);
    if {{ is_half(name) }} {
        let both = widen({{ name }}[at / 8u]);
        return select(both[0], both[1], at % 8u != 0u) * p.{{ name }}.scale;
    }
    return bitcast<vec4f>({{ name }}[at / 4u]);
}

{% endfor %}
