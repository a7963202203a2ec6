// x · wᵀ in plain f32 arithmetic. Each thread sums one octet of columns for several rows.
{% from "entry.wgsl" import entry %}
{% set across = tile.columns // 8 %}
{% set down = tile.rows // tile.block_rows %}
{% set threads = across * down %}
{% set octets = tile.depth // 8 %}
{% set rows_at_once = threads // octets %}
{% set pitch = tile.rows + tile.columns + 2 %}
{% set batch = 2 %}
{% include "prelude.wgsl" %}
{% include "epilogue.wgsl" %}
{% include "tiles.wgsl" %}

// [quad of the inner dimension][row of x, then row of w]
var<workgroup> staged: array<vec4f, {{ octets * 2 * pitch }}>;

fn stage(thread: u32) {
    let at = thread % {{ octets }}u * {{ 2 * pitch }}u;
{% for name, count in (("x", tile.rows), ("w", tile.columns)) %}
    {% for first in range(0, count, rows_at_once) %}
    {
        let row = thread / {{ octets }}u + {{ first }}u;
        {% if name == "x" %}
        let place = at + row;
        {% else %}
        // Ordered so that neighbouring threads later read neighbouring cells.
        let place = at + {{ tile.rows }}u + row % 8u * {{ across }}u + row / 8u;
        {% endif %}
        let numbers = widen({{ name }}_next[{{ loop.index0 }}]);
        staged[place] = numbers[0];
        staged[place + {{ pitch }}u] = numbers[1];
    }
    {% endfor %}
{% endfor %}
}

fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    let top = thread / {{ across }}u;
    let octet = thread % {{ across }}u;
{% for i in range(tile.block_rows) %}
    var low{{ i }} = vec4f();
    var high{{ i }} = vec4f();
{% endfor %}

    begin_fetching(tile, thread);
    fetch(tile.end);
    stage(thread);
    for (var done = tile.first; done < tile.end; done += {{ tile.depth }}u) {
        workgroupBarrier();
        fetch(tile.end);
{% for quad in range(octets * 2) %}
        {
    {% for j in range(8) %}
            let b{{ j }} = staged[octet + {{ quad * pitch + tile.rows + j * across }}u];
    {% endfor %}
    {% for i in range(tile.block_rows) %}
            let a{{ i }} = staged[top + {{ quad * pitch + i * down }}u];
        {% for c in "xyzw" %}
            low{{ i }} = fma(vec4f(a{{ i }}.{{ c }}), vec4f(b0.{{ c }}, b1.{{ c }}, b2.{{ c }}, b3.{{ c }}), low{{ i }});
            high{{ i }} = fma(vec4f(a{{ i }}.{{ c }}), vec4f(b4.{{ c }}, b5.{{ c }}, b6.{{ c }}, b7.{{ c }}), high{{ i }});
        {% endfor %}
    {% endfor %}
        }
{% endfor %}
        workgroupBarrier();
        stage(thread);
    }

    for (var i = 0u; i < {{ tile.block_rows }}u; i += 2u) {
        var numbers = Batch();
{% for i in range(0, tile.block_rows, 2) %}
        if i == {{ i }}u {
            numbers = Batch(Octet(low{{ i }}, high{{ i }}), Octet(low{{ i + 1 }}, high{{ i + 1 }}));
        }
{% endfor %}
        let scale = p.x.scale * p.w.scale;
        let place = vec2u(tile.top + top + i * {{ down }}u, tile.left + octet * 8u);
        let places = Places(place, place + vec2u({{ down }}u, 0u));
        finish(Batch(numbers[0] * scale, numbers[1] * scale), places, tile.part * p.rows);
    }
}

{{ entry(threads) }}
