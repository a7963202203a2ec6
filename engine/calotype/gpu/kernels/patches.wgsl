// A convolution's tile as a patch of the image, one matrix wide. A slice of the patch and its rim
// is staged once for all taps, since a tap only shifts where the matrices are loaded from.
// Weights are staged for one column of taps at a time. A `folded` patch is of one corner's pixels.
{% set side = 2 if folded else 3 %}
{% set x_line, w_line = tile.staged_lines(side) %}
{% set x_words, w_words = (shape.rows + side - 1) * x_line, shape.columns * w_line %}
{% set x_loads, w_loads = range(0, x_words, tile.threads), range(0, w_words, tile.threads) %}

const ROWS = {{ tile.rows }}u;
const COLUMNS = {{ tile.columns }}u;
const DEPTH = {{ tile.depth }}u;
const WORDS = {{ tile.words }}u;
const SIDE = {{ side }}u;
const PATCH = vec2u(MATRIX_ROWS, ROWS / MATRIX_ROWS);
const APART = {{ 2 if folded else 1 }}u;  // its pixels in the output
const W_MATRICES = COLUMNS / MATRIX_COLUMNS;  // for each tap
const OUTSIDE = 0xffffffffu;
// In cells. A line of `staged` holds the same row of every matrix of x, or of w.
const SLICE = WORDS * WORD_CELLS;
const X_PITCH = {{ x_line }}u * WORD_CELLS + 1u;
const W_PITCH = {{ w_line }}u * WORD_CELLS + 1u;
const W_AT = (MATRIX_ROWS + SIDE - 1u) * X_PITCH;

struct Tile {
    origin: vec2u,  // in its image of the output
    image: u32,
    left: u32,
    part: u32,  // of a split sum
}

fn tile_of(group: u32) -> Tile {
    let across = (p.out.columns + COLUMNS - 1u) / COLUMNS;
    let corner = group / across % (APART * APART);
    let number = group / across / (APART * APART);
    let line = number / p.patches_across;
    let image = line / p.patches_down;
    let images = p.rows / (p.output_lines * p.output_width);
    let place = vec2u(number % p.patches_across, line % p.patches_down);
    let origin = place * PATCH * APART + vec2u(corner % 2u, corner / 2u);
    return Tile(origin, image % images, group % across * COLUMNS, image / images);
}

// The output's row for one of the tile's, or one beyond the last.
fn row_at(tile: Tile, row: u32) -> u32 {
    let pixel = tile.origin + vec2u(row % MATRIX_ROWS, row / MATRIX_ROWS) * APART;
    let inside = all(pixel < vec2u(p.output_width, p.output_lines));
    return select(p.rows, (tile.image * p.output_lines + pixel.y) * p.output_width + pixel.x, inside);
}

var<private> x_starts: array<u32, {{ x_loads | length }}>;
var<private> w_starts: array<u32, {{ w_loads | length }}>;
var<private> x_next: array<vec4u, {{ x_loads | length }}>;
var<private> w_next: array<vec4u, {{ w_loads | length }}>;

fn start_of_x(tile: Tile, word: u32) -> u32 {
    let place = vec2u(word / {{ x_line }}u, word % {{ x_line }}u / WORDS);
    let seen = tile.origin + place * APART + vec2u(0u, p.first_output_line) - p.padding;
    let size = vec2u(p.width, p.height);
{% if wraps %}
    let pixel = ((seen + size) % size) >> vec2u(p.upsampled);
    let line = pixel.y + select(0u, p.whole_lines, pixel.y < p.first_stored_line) - p.first_stored_line;
{% else %}
    let pixel = seen >> vec2u(p.upsampled);
    let line = select(OUTSIDE, pixel.y - p.first_stored_line, all(seen < size));
{% endif %}
    let row = (tile.image * p.stored_lines + line) * p.stored_width + pixel.x;
    return select(OUTSIDE, index_x(row, 0u) / 8u + word % WORDS, line < p.stored_lines && word < {{ x_words }}u);
}

fn start_of_w(tile: Tile, word: u32) -> u32 {
    let matrix = word % {{ w_line }}u / WORDS;
    let column = tile.left + matrix % W_MATRICES * MATRIX_COLUMNS + word / {{ w_line }}u;
    let corner = {{ "tile.origin.x % 2u + (tile.origin.y + p.first_output_line) % 2u * 2u" if folded else "0u" }};
    let first = corner * p.w.columns + matrix / W_MATRICES * (p.w.columns / SIDE);
    return index_w(min(column, p.out.columns - 1u), first) / 8u + word % WORDS;
}

fn begin_fetching(tile: Tile, thread: u32) {
{% for name, loads in (("w", w_loads), ("x", x_loads)) %}{% for before in loads %}
    {{ name }}_starts[{{ loop.index0 }}] = start_of_{{ name }}(tile, {{ before }}u + thread);
{% endfor %}{% endfor %}
}

// The padding keeps the zeros that x_next began with.
fn fetch_x(channel: u32) {
{% for n in range(x_loads | length) %}
    if x_starts[{{ n }}] != OUTSIDE {
        x_next[{{ n }}] = x[x_starts[{{ n }}] + channel / 8u];
    }
{% endfor %}
}

fn fetch_w(k: u32) {
{% for n in range(w_loads | length) %}
    w_next[{{ n }}] = w[w_starts[{{ n }}] + k / 8u];
{% endfor %}
}

{% for name, first, loads, line, words in (("x", "0u", x_loads, x_line, x_words), ("w", "W_AT", w_loads, w_line, w_words)) %}
fn stage_{{ name }}(thread: u32) {
    {% for before in loads %}
    {% if before + tile.threads > words %}if thread < {{ words - before }}u {% endif %}{
        let word = {{ before }}u + thread;
        stage_word({{ first }} + word * WORD_CELLS + word / {{ line }}u, {{ name }}_next[{{ loop.index0 }}]);
    }
    {% endfor %}
}
{% endfor %}
