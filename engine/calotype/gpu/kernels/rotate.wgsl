// Copies the rows of w as they are stored, multiplied by R in runs of `rotation` numbers.
// With `rounded`, each row becomes 8-bit codes and a scale. With `keeps_codes`, it already is.
// With `joined`, each row of w goes on in x, and with `added`, x is added to it.
// With `normed`, it is first given a norm, times `gate` and plus `residual`.
// With `twice`, that norm is of x + an RMS norm of w times `first_gain`, which goes to `stream` too.
//
// R is a Kronecker power of one 4×4 matrix, so it is one step for each base-4 digit of a number's
// place in its run: each of four numbers becomes half their sum, less its opposite.
// A team of eight threads shares 256 numbers. Each holds one octet of every 64, so that the team's
// loads are whole cache lines.
{% from "entry.wgsl" import entry %}
{% set octets = range(4) %}
{% set shuffles, pinned = shuffles | default(false), pinned | default(0) %}
{% set normed, twice = normed | default(false), twice | default(false) %}
{% if shuffles %}
enable subgroups;
{% endif %}
{% if pinned %}
enable subgroup_size_control;
{% endif %}
{% include "prelude.wgsl" %}
{% include "decode.wgsl" %}

const THREADS = {{ threads }}u;
const TEAMS = THREADS / 8u;

var<private> me: u32;
var<private> held: array<Octet, 4>;
var<private> columns: array<u32, 4>;  // of each octet

// What thread `me ^ distance` of the team gives.
{% if shuffles %}
fn across(mine: vec4u, distance: u32) -> vec4u {
    return subgroupShuffleXor(mine, distance);
}
{% else %}
var<workgroup> offered: array<vec4u, THREADS>;

fn across(mine: vec4u, distance: u32) -> vec4u {
    offered[me] = mine;
    workgroupBarrier();
    let other = offered[me ^ distance];
    workgroupBarrier();
    return other;
}
{% endif %}

fn plus_across(mine: vec4f, distance: u32) -> vec4f {
    return mine + bitcast<vec4f>(across(bitcast<vec4u>(mine), distance));
}

fn turn_within(a: vec4f) -> vec4f {
    return (a.x + a.y + a.z + a.w) * 0.5 - a.wzyx;
}

// Each number is taken from half the sum, and so belongs in its opposite's place. Where that is
// another octet, it stays where it is and `columns` changes.
fn turn() {
    if p.rotation >= 16u {
{% for n in octets %}
        {
            let a = Octet(turn_within(held[{{ n }}][0]), turn_within(held[{{ n }}][1]));
            let half = plus_across(a[0] + a[1], 1u) * 0.5;
            held[{{ n }}] = Octet(half - a[1], half - a[0]);
            columns[{{ n }}] ^= 8u;
        }
{% endfor %}
    }
    if p.rotation >= 64u {
{% for n in octets %}
    {% for quad in range(2) %}
        held[{{ n }}][{{ quad }}] = plus_across(plus_across(held[{{ n }}][{{ quad }}], 2u), 4u) * 0.5 - held[{{ n }}][{{ quad }}];
    {% endfor %}
        columns[{{ n }}] ^= 48u;
{% endfor %}
    }
    if p.rotation == 256u {
        let half = (held[0] + held[1] + held[2] + held[3]) * 0.5;
{% for n in octets %}
        held[{{ n }}] = half - held[{{ n }}];
        columns[{{ n }}] ^= 192u;
{% endfor %}
    }
}

fn within_row(column: u32) -> u32 {
    return min(column, p.out.columns - 8u);
}

// No branch parts a thread's loads, which would then wait for one another.
fn read_row(row: u32) {
    let start = p.w.offset + row * p.w.pitch;
{% if joined %}
    if columns[0] < p.w.columns {
    {% for n in octets %}
        held[{{ n }}] = decode_as_stored(start + min(columns[{{ n }}], p.w.columns - 8u));
    {% endfor %}
    }
    if columns[3] >= p.w.columns {
    {% for n in octets %}
        let rest{{ n }} = load_x(row, max(within_row(columns[{{ n }}]), p.w.columns) - p.w.columns) * (1.0 / p.w.scale);
    {% endfor %}
    {% for n in octets %}{% for quad in range(2) %}
        held[{{ n }}][{{ quad }}] = select(held[{{ n }}][{{ quad }}], rest{{ n }}[{{ quad }}], columns[{{ n }}] >= p.w.columns);
    {% endfor %}{% endfor %}
    }
{% else %}
    {% for n in octets %}
    held[{{ n }}] = decode_as_stored(start + within_row(columns[{{ n }}])){{ " + load_x(row, within_row(columns[%d])) * (1.0 / p.w.scale)" % n if added }};
    {% endfor %}
{% endif %}
}

{# `name` combines what all the threads give, first within teams. 0 changes nothing. #}
{% macro over_row(name, type, combined) %}
var<workgroup> {{ name }}_of_teams: array<{{ type }}, TEAMS>;

fn {{ name }}_of_team(mine: {{ type }}) -> {{ type }} {
    var a = mine;
    {% for distance in (1, 2, 4) %}
    {
        let b = bitcast<{{ type }}>(across(bitcast<vec2u>(a).xyxy, {{ distance }}u).xy);
        a = {{ combined }};
    }
    {% endfor %}
    return a;
}

fn {{ name }}_of_row(mine: {{ type }}) -> {{ type }} {
    let of_team = {{ name }}_of_team(mine);
    if me % 8u == 0u {
        {{ name }}_of_teams[me / 8u] = of_team;
    }
    workgroupBarrier();
    var a = {{ type }}();
    {% for first in range(0, threads // 8, 8) %}
    if {{ first }}u + me % 8u < TEAMS {
        let b = {{ name }}_of_teams[min({{ first }}u + me % 8u, TEAMS - 1u)];
        a = {{ combined }};
    }
    {% endfor %}
    return {{ name }}_of_team(a);
}
{% endmacro %}
{# The numbers stay in units of w's scale. #}
{% macro normalise(name, gain) %}
{{ over_row(name, "vec2f", "a + b") }}
fn {{ name }}(row: u32) {
    // Measured from the first number, the sums do not cancel when the mean is large.
    let origin = splat({{ "0.0" if twice else "decode_as_stored(p.w.offset + row * p.w.pitch)[0].x * p.centre" }});
    var sums = vec2f();
    {% for n in octets %}
    held[{{ n }}] -= origin;
    sums += select(vec2f(), vec2f(sum_of(held[{{ n }}]), sum_of(product(held[{{ n }}], held[{{ n }}]))), columns[{{ n }}] < p.out.columns);
    {% endfor %}
    let means = {{ name }}_of_row(sums) / f32(p.out.columns);
    let mean = means.x * p.centre;
    let scale = inverseSqrt(abs(means.y - mean * mean) * p.w.scale * p.w.scale + p.eps);
    {% for n in octets %}
    held[{{ n }}] = held[{{ n }}] * scale - splat(mean * scale);
    if {{ has(gain) }} {
        held[{{ n }}] = product(held[{{ n }}], load_{{ gain }}(0u, within_row(columns[{{ n }}])));
    }
        {% if not twice %}
    if {{ has("residual") }} {
        held[{{ n }}] += load_residual(0u, within_row(columns[{{ n }}])) * (1.0 / p.w.scale);
    }
        {% endif %}
    {% endfor %}
}
{% endmacro %}
{% if normed %}
{{ normalise("norm", "gate") }}
{% endif %}
{% if twice %}
{{ normalise("first_norm", "first_gain") }}
fn add_to_stream(row: u32) {
    {% for n in octets %}
    held[{{ n }}] += load_x(row, within_row(columns[{{ n }}])) * (1.0 / p.w.scale);
    {% endfor %}
    {% for n in octets %}
    if columns[{{ n }}] < p.out.columns {
        let at = index_stream(row, columns[{{ n }}]) / 4u;
        stream[at] = bitcast<vec4u>(held[{{ n }}][0] * p.w.scale);
        stream[at + 1u] = bitcast<vec4u>(held[{{ n }}][1] * p.w.scale);
    }
    {% endfor %}
}
{% endif %}

{% if rounded %}
{{ over_row("sizes", "vec2u", "max(a, b)") }}
// As bits, sizes keep their order, and what is not finite is the largest of all.
fn peak_of_row() -> f32 {
    var peak = 0u;
    {% for n in octets %}
    {
        let four = max(bitcast<vec4u>(abs(held[{{ n }}][0])), bitcast<vec4u>(abs(held[{{ n }}][1])));
        peak = max(peak, select(0u, max(max(four.x, four.y), max(four.z, four.w)), columns[{{ n }}] < p.out.columns));
    }
    {% endfor %}
    return bitcast<f32>(sizes_of_row(vec2u(peak, 0u)).x);
}

// Adding 1.5 × 2²³ rounds to even, and leaves the integer in the low bits.
fn codes_of(numbers: vec4f, factor: f32) -> u32 {
    let codes = bitcast<vec4u>(fma(numbers, vec4f(factor), vec4f(12582912.0))) & vec4u(255u);
    return codes.x | (codes.y << 8u) | (codes.z << 16u) | (codes.w << 24u);
}

fn write_row(row: u32) {
    {% if keeps_codes %}
    let scale = row_scale(p.w.offset + row * p.w.pitch);
    {% else %}
    let scale = peak_of_row() / 127.0;
    {% endif %}
    let factor = select(1.0 / scale, 0.0, abs(scale) < 1e-36);
    let words = (p.out.offset + row * p.out.pitch) / 16u;
    if me == 0u {
        out[words + p.out.columns / 16u] = vec4u(bitcast<u32>(scale * p.w.scale), 0u, 0u, 0u);
    }
    // Neighbours hold the halves of the same words. Of every two words, each stores one.
    let is_high = (columns[0] & 8u) != 0u;
    {% for n in octets[::2] %}
    {
        {% for m in range(2) %}
        let codes{{ m }} = vec2u(codes_of(held[{{ n + m }}][0], factor), codes_of(held[{{ n + m }}][1], factor));
        {% endfor %}
        let other = across(select(codes1, codes0, is_high).xyxy, 1u).xy;
        let column = select(columns[{{ n }}], columns[{{ n + 1 }}], is_high);
        if column < p.out.columns {
            out[words + column / 16u] = select(vec4u(codes0, other), vec4u(other, codes1), is_high);
        }
    }
    {% endfor %}
}
{% else %}
fn write_row(row: u32) {
    {% for n in octets %}
    if row < p.rows && columns[{{ n }}] < p.out.columns {
        store(row, columns[{{ n }}], held[{{ n }}] * p.w.scale);
    }
    {% endfor %}
}
{% endif %}

fn work(group: u32, thread: u32) {
    me = thread;
{% if rounded %}
    let row = p.rows - 1u - group;  // the last were written last, and are still in the cache
    let team = thread / 8u;
{% else %}
    let teams = (p.out.columns + 255u) / 256u;
    let row = (group * TEAMS + thread / 8u) / teams;
    let team = (group * TEAMS + thread / 8u) % teams;
{% endif %}
{% for n in octets %}
    columns[{{ n }}] = team * 256u + {{ 64 * n }}u + thread % 8u * 8u;
{% endfor %}
    read_row(min(row, p.rows - 1u));
{% if twice %}
    first_norm(row);
    add_to_stream(row);
{% endif %}
{% if normed %}
    norm(row);
{% endif %}
    turn();
    write_row(row);
}

{{ entry(threads, {"pinned": pinned, "lanes": pinned}) }}
