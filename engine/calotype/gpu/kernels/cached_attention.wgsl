// One token's attention, a workgroup a head. Each norms and rotates its own query and the new key.
// The first head of those that share a key adds it to the cache, in a row that none of them reads.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}
{% include "fours.wgsl" %}
{% set lanes = width // 4 %}
{% set teams = 256 // lanes %}

var<workgroup> squares: array<vec2f, {{ lanes }}>;
var<workgroup> query: array<vec4f, {{ lanes }}>;
var<workgroup> own_scores: array<f32, {{ lanes }}>;
var<workgroup> quarters: array<f32, 1024>;  // of the scores of 256 keys
var<workgroup> sums: array<vec4f, 256>;
var<workgroup> weights: array<vec2f, {{ teams }}>;  // each team's highest score and total weight
var<workgroup> earlier: u32;

fn work(head: u32, thread: u32) {
    let values = p.cache.columns / 2u;
    let sharing = p.out.columns / values;
    let left = head / sharing * {{ width }}u;
    let lane = thread % {{ lanes }}u;
    let team = thread / {{ lanes }}u;
    let within = lane * 4u;
    let partner = (within + {{ width // 2 }}u) % {{ width }}u;

    var cos = Octet(four_place(0u, within), four_place(0u, within));
    let signed = four_place(0u, {{ width }}u + within) * select(1.0, -1.0, within < partner);
    var sin = Octet(signed, signed);
    let own = Octet(four_x(0u, head * {{ width }}u + within), four_x(0u, p.out.columns + left + within));
    let turned = Octet(four_x(0u, head * {{ width }}u + partner), four_x(0u, p.out.columns + left + partner));
    let value = four_x(0u, p.out.columns + values + left + within);
{% if normed %}
    cos = product(cos, Octet(four_query_gain(0u, within), four_key_gain(0u, within)));
    sin = product(sin, Octet(four_query_gain(0u, partner), four_key_gain(0u, partner)));
{% endif %}
    if team == 0u {
        squares[lane] = vec2f(dot(own[0], own[0]), dot(own[1], own[1]));
    }
    if thread == 0u {
        earlier = u32(number_place(0u, {{ 2 * width }}u));
    }
    let count = workgroupUniformLoad(&earlier);
    if team == 0u {
        var scales = vec2f(1.0);
{% if normed %}
        let total = {% for n in range(lanes) %}{{ " + " if n }}squares[{{ n }}]{% endfor %};
        scales = inverseSqrt(total / {{ width }}.0 + p.eps);
{% endif %}
        let rotated = product(own, cos) + product(turned, sin);
        let key = rotated[1] * scales.y;
        query[lane] = rotated[0] * scales.x * {{ width ** -0.5 }};
        own_scores[lane] = dot(query[lane], key);
        if head % sharing == 0u {
            cache[index_cache(count, left + within) / 4u] = bitcast<vec4u>(key);
            cache[index_cache(count, values + left + within) / 4u] = bitcast<vec4u>(value);
        }
    }

    // Each team keeps a softmax of its own, so that no thread waits for the highest score.
    var highest = -1e30;
    var weight = 0.0;
    var sum = vec4f();
    for (var first = 0u; first < count; first += 256u) {
        let keys = min(count - first, 256u);
        workgroupBarrier();
        for (var at = thread; at < keys * 4u; at += 256u) {
            var score = 0.0;
{% for n in range(0, lanes, 4) %}
            score += dot(query[{{ n }}u + at % 4u], four_cache(first + at / 4u, left + ({{ n }}u + at % 4u) * 4u));
{% endfor %}
            quarters[at] = score;
        }
        workgroupBarrier();
        for (var at = team * 8u; at < keys && team < {{ teams }}u; at += {{ teams * 8 }}u) {
            var top = highest;
{% for n in range(8) %}
            let key{{ n }} = min(at + {{ n }}u, keys - 1u);
            let value{{ n }} = four_cache(first + key{{ n }}, values + left + within);
            let score{{ n }} = {% for m in range(4) %}{{ " + " if m }}quarters[key{{ n }} * 4u + {{ m }}u]{% endfor %};
            top = max(top, score{{ n }});
{% endfor %}
            let fading = exp(max(highest - top, -80.0));
            weight *= fading;
            sum *= fading;
            highest = top;
{% for n in range(8) %}
            let share{{ n }} = select(0.0, exp(max(score{{ n }} - top, -80.0)), at + {{ n }}u < keys);
            weight += share{{ n }};
            sum += share{{ n }} * value{{ n }};
{% endfor %}
        }
    }
    sums[thread] = sum;
    if lane == 0u && team < {{ teams }}u {
        weights[team] = vec2f(highest, weight);
    }
    workgroupBarrier();
    if team == 0u {
        let own_score = {% for n in range(lanes) %}{{ " + " if n }}own_scores[{{ n }}]{% endfor %};
        var top = own_score;
        for (var other = 0u; other < {{ teams }}u; other++) {
            top = max(top, weights[other].x);
        }
        weight = exp(max(own_score - top, -80.0));
        sum = weight * value;
        for (var other = 0u; other < {{ teams }}u; other++) {
            let share = exp(max(weights[other].x - top, -80.0));
            weight += share * weights[other].y;
            sum += share * sums[other * {{ lanes }}u + lane];
        }
        out[index_out(0u, head * {{ width }}u + within) / 4u] = bitcast<vec4u>(sum / weight);
    }
}

{{ entry(256) }}
