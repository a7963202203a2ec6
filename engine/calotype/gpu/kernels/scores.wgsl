// What both attention kernels share: who computes what, and how scores are biased and masked.
// x holds the queries, w the keys and v the values. Scores are in units of log 2.

const LOG2_E = 1.442695;
const HIDDEN = -1e36;
const QUERIES = {{ tile.queries }}u;
const KEYS = {{ tile.keys }}u;
const VALUES = {{ tile.values }}u;

struct Share {
    first_query: u32,  // within the batch item
    head: u32,
    first_value: u32,  // a wide head's values are shared among several workgroups
    query_row: u32,    // where the batch item begins
    output_row: u32,
    key_row: u32,
    key_column: u32,
    keys: u32,
}

{% if by_item is defined or by_query is defined %}
var<private> bias_row: u32;

{% endif %}
{% if keys_in_parts is defined %}
var<private> keys_before: u32;  // each range of the keys takes the place of a batch item

{% endif %}
fn share_of(group: u32) -> Share {
    let blocks = (p.rows + QUERIES - 1u) / QUERIES;
    let slices = (p.width + VALUES - 1u) / VALUES;
    let head = group / (blocks * slices) % p.heads;
    let item = group / (blocks * slices * p.heads);
{% if by_item is defined %}
    bias_row = item;
{% endif %}
{% if keys_in_parts is defined %}
    keys_before = item * p.keys_a_part;
{% endif %}
    return Share(
        group % blocks * QUERIES,
        head,
        group / blocks % slices * VALUES,
        {{ "0u" if keys_in_parts is defined else "item * p.rows" }},
        item * p.rows,
        item * {{ "p.keys_a_part" if keys_in_parts is defined else "p.keys" }},
        head / (p.x.columns / p.w.columns) * p.width,
        {{ "min(p.keys_a_part, p.keys - item * p.keys_a_part)" if keys_in_parts is defined else "p.keys" }},
    );
}

{% if by_query is defined %}
fn choose_bias_row(query: u32) {
    bias_row = u32(round(number_bias_rows(min(query, p.rows - 1u) + p.first_query, 0u)));
}

{% endif %}
fn plus(a: f32, b: f32) -> f32 {
    return a + b;
}

{% if key_bias %}
fn bias_word(key: u32) -> u32 {
    let among = key{{ " + keys_before" if keys_in_parts is defined }};
    return index_key_bias({{ "bias_row" if by_item is defined or by_query is defined else "0u" }}, p.first_key + select(0u, among, among < p.keys)) / 4u;
}

{% endif %}
// For keys key..key+7. It is always f32, so asking for it early makes nothing wait.
fn bias_of_keys(key: u32) -> Octet {
{% if key_bias %}
    let at = bias_word(key);
    return Octet(bitcast<vec4f>(key_bias[at]), bitcast<vec4f>(key_bias[at + 1u]));
{% else %}
    return Octet();
{% endif %}
}

fn score_factor() -> f32 {
    return p.scale * LOG2_E * p.x.scale * p.w.scale;
}

// The scores of one query for keys key..key+7.
fn biased(sums: Octet, of_keys: Octet, head: u32, query: u32, key: u32) -> Octet {
    var scores = sums * score_factor();
    let position = min(query, p.rows - 1u) + p.first_query;
{% if key_bias %}
    scores += of_keys * LOG2_E;
{% endif %}
{% if offset_bias %}
    {% for n in range(8) %}
    let offset{{ n }} = p.first_key + min(key + {{ n }}u, p.keys - 1u) + p.queries - 1u - position;
    scores[{{ n // 4 }}][{{ n % 4 }}] += number_offset_bias(head, offset{{ n }}) * LOG2_E;
    {% endfor %}
{% endif %}
{% if pair_bias %}
    scores += load_pair_bias(head * p.queries + position, p.first_key + select(0u, key, key < p.keys)) * LOG2_E;
{% endif %}
{% if causal %}
    scores = first_of(scores, i32(position + 1u) - i32(p.first_key + key), -1e30);
{% endif %}
    return scores;
}

fn store_attended(share: Share, query: u32, value: u32, sums: Octet, top: f32, total: f32) {
    let column = share.first_value + value;
    if query < p.rows && column < p.width {
        let row = share.output_row + query;
        store(row, share.head * p.width + column, sums * (p.v.scale / total));
        if p.partial != 0u && column == 0u {
            store(row, p.x.columns + share.head * 8u, splat(top + log2(total)));
        }
    }
}
