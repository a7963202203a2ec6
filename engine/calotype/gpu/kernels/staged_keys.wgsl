// What attention's kernels on matrix units share: a turn's keys and values in workgroup memory.
{% set sources = (("w", "KEY", tile.key_width // 8), ("v", "VALUE", tile.values // 8)) %}

const THREADS = {{ tile.threads }}u;
const WIDTH = {{ tile.width }}u;
const MATRIX_ROWS = {{ shape.rows }}u;
const MATRIX_COLUMNS = {{ shape.columns }}u;
const MATRIX_DEPTH = {{ shape.depth }}u;

// In cells. `staged` holds the keys, their values and the scores.
const KEY_PITCH = {{ tile.key_pitch }}u;
const VALUE_PITCH = {{ tile.value_pitch }}u;
const SCORE_PITCH = {{ tile.score_pitch }}u;
const KEY_AT = 0u;
const VALUE_AT = KEY_AT + KEYS * KEY_PITCH;
const SCORE_AT = VALUE_AT + KEYS * VALUE_PITCH;

const HEAVIEST = 4096.0;  // that a thread's weights of one turn may be together
var<workgroup> too_heavy_at: u32;  // the first key of the latest turn in which they were more

fn operand_cells(numbers: u32) -> u32 {
    return numbers / 8u * WORD_CELLS;
}

{% for name, kind, words in sources %}
{% set loads = range(0, tile.keys * words, tile.threads) %}
const {{ kind }}_WORDS = {{ words }}u;
var<private> {{ name }}_next: array<vec4u, {{ loads | length }}>;

fn fetch_{{ name }}(share: Share, key: u32, thread: u32) {
    {% for item in loads %}
    {
        let item = thread + {{ item }}u;
        let row = item / {{ kind }}_WORDS;
        let column = item % {{ kind }}_WORDS * 8u{{ " + share.first_value" if name == "v" and tile.values < tile.width }};
        {{ name }}_next[{{ loop.index0 }}] = vec4u();
        {% if guarded is defined and guarded %}
        // NVIDIA's compiler would put a load with no condition off until its use.
        let first = index_{{ name }}(share.key_row + row, share.key_column + column) / 8u;
        if column < WIDTH && i32(row) < min(i32(share.keys - key), i32(KEYS)) {
            {{ name }}_next[{{ loop.index0 }}] = {{ name }}[first + key * (p.{{ name }}.pitch / 8u)];
        }
        {% else %}
        let key_row = share.key_row + min(key + row, share.keys - 1u);
        if column < WIDTH {
            {{ name }}_next[{{ loop.index0 }}] = {{ name }}[index_{{ name }}(key_row, share.key_column + column) / 8u];
        }
        {% endif %}
    }
    {% endfor %}
}

fn stage_{{ name }}(thread: u32) {
    {% for item in loads %}
    {% if item + tile.threads > tile.keys * words %}if thread + {{ item }}u < KEYS * {{ kind }}_WORDS {% endif %}{
        let item = thread + {{ item }}u;
        let at = {{ kind }}_AT + item / {{ kind }}_WORDS * {{ kind }}_PITCH + item % {{ kind }}_WORDS * WORD_CELLS;
        stage_word(at, {{ name }}_next[{{ loop.index0 }}]);
    }
    {% endfor %}
}

{% endfor %}
// Eight numbers of one of the workgroup's queries.
fn query_word(share: Share, query: u32, column: u32) -> vec4u {
    let row = share.query_row + min(share.first_query + query, p.rows - 1u);
    var word = vec4u();
    if column < WIDTH {
        word = x[index_x(row, share.head * WIDTH + column) / 8u];
    }
    return word;
}
