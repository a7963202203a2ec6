// What both matmuls share: which tile a workgroup computes, and where its operands are.
// Each thread copies one column of 16-byte words from several rows. A convolution is the same
// matmul with x unfolded on the fly, so its patches are never stored. A `folded` one gives each
// tile the pixels of one corner of the 2×2 squares.
{% set x_loads = range(0, tile.rows, tile.rows_at_once) %}
{% set w_loads = range(0, tile.columns, tile.rows_at_once) %}

const ROWS = {{ tile.rows }}u;
const COLUMNS = {{ tile.columns }}u;
const OUT_COLUMNS = {{ tile.columns // 2 if gated else tile.columns }}u;
const DEPTH = {{ tile.depth }}u;
const WORDS = {{ tile.words }}u;  // in one row of a slice
const WORD = DEPTH / WORDS;  // numbers
const ROWS_AT_ONCE = {{ tile.rows_at_once }}u;
const ABREAST = {{ tile.abreast }}u;
const STRIPE = 8u;  // tiles
const CORNERS = {{ 4 if folded else 1 }}u;

struct Tile {
    top: u32,
    left: u32,
    part: u32,   // of a split sum
    first: u32,  // this part's range of the inner dimension
    end: u32,
    corner: u32,  // of the 2×2 squares, in a folded convolution
}

// Workgroups that run together cover a compact block, so they share operands in the cache.
fn tile_of(group: u32) -> Tile {
{% if folded %}
    let down = (p.squares + ROWS - 1u) / ROWS * CORNERS;
{% else %}
    let down = (p.rows + ROWS - 1u) / ROWS;
{% endif %}
    let across = (p.out.columns + OUT_COLUMNS - 1u) / OUT_COLUMNS;
    let part = group / (down * across);
    let number = group % (down * across);
    let stripe = number / (STRIPE * across) * STRIPE;
    let height = min(down - stripe, STRIPE);
    let within = number - stripe * across;
    return Tile(
        (stripe + within % height) / CORNERS * ROWS,
        within / height * OUT_COLUMNS,
        part,
        part * p.depth,
        min((part + 1u) * p.depth, p.w.columns),
        (stripe + within % height) % CORNERS,
    );
}

// The output's row for one of the tile's.
fn row_at(tile: Tile, row: u32) -> u32 {
{% if folded %}
    let square = tile.top + row;
    return 2u * square + (square / (p.output_width / 2u) + tile.corner / 2u) * p.output_width + tile.corner % 2u;
{% else %}
    return tile.top + row;
{% endif %}
}

var<private> k: u32;  // this thread's place in the inner dimension
var<private> x_rows: array<u32, {{ x_loads | length }}>;
var<private> w_rows: array<u32, {{ w_loads | length }}>;
var<private> x_next: array<vec4u, {{ x_loads | length }}>;
var<private> w_next: array<vec4u, {{ w_loads | length }}>;
{% if convolution %}
{% set side = "2u" if folded else "p.side" if any_side else "3u" %}
{% set taps = "(%s * %s)" % (side, side) %}
var<private> corners: array<vec2i, {{ x_loads | length }}>;  // of each row's patch
var<private> tap: u32;
var<private> channel: u32;

// The word of x at `seen` in the image that begins at row `image`, or zeros in the padding.
fn word_of_image(image: u32, seen: vec2i, inside: bool) -> vec4u {
    let size = vec2u(p.width, p.height);
    {% if wraps %}
    let pixel = ((vec2u(seen) + size) % size) >> vec2u(p.upsampled);
    // A band's lines run on from the image's last to its first.
    let line = pixel.y + select(0u, p.whole_lines, pixel.y < p.first_stored_line);
    if inside {
    {% else %}
    let pixel = vec2u(seen) >> vec2u(p.upsampled);
    let line = pixel.y;
    if inside & all(vec2u(seen) < size) {
    {% endif %}
        return x[index_x(image + line * p.stored_width + pixel.x, channel) / WORD];
    }
    return vec4u();
}
{% endif %}

// The row that a thread fetches after `above` others, of an operand that has `count` in the tile.
fn row_of(thread: u32, above: u32, count: u32) -> u32 {
{% if tile.abreast == 1 %}
    return above + thread / WORDS;
{% else %}
    const LINES = ROWS_AT_ONCE / ABREAST;
    return above / ABREAST + thread / WORDS % LINES + thread / WORDS / LINES * (count / ABREAST);
{% endif %}
}

// Where the weights of one of the tile's columns begin.
fn start_of_w(tile: Tile, column: u32) -> u32 {
{% if gated %}
    // Each block has values, and then their gates.
    const RUN = {{ tile.block_columns // 2 }}u;
    let value = min(tile.left + column / (2u * RUN) * RUN + column % RUN, p.out.columns - 1u);
    return index_w(value + column / RUN % 2u * p.out.columns, 0u);
{% else %}
    let first = {{ "(tile.corner ^ (p.first_output_line % 2u * 2u)) * p.w.columns" if folded else "0u" }};
    return index_w(min(tile.left + column, p.out.columns - 1u), first);
{% endif %}
}

fn begin_fetching(tile: Tile, thread: u32) {
    k = tile.first + thread % WORDS * WORD;
{% for above in w_loads %}
    w_rows[{{ loop.index0 }}] = start_of_w(tile, row_of(thread, {{ above }}u, COLUMNS)) / WORD;
{% endfor %}
{% for above in x_loads %}
    {
        let row = min(row_at(tile, row_of(thread, {{ above }}u, ROWS)), p.rows - 1u);
    {% if convolution %}
        let line = row / p.output_width;
        let image = line / p.output_lines;
        let pixel = vec2u(row - line * p.output_width, line - image * p.output_lines + p.first_output_line);
        corners[{{ loop.index0 }}] = vec2i(pixel * p.stride) - i32(p.padding);
        x_rows[{{ loop.index0 }}] = (image * p.stored_lines - p.first_stored_line) * p.stored_width;
    {% else %}
        x_rows[{{ loop.index0 }}] = index_x(row, 0u) / WORD;
    {% endif %}
    }
{% endfor %}
{% if convolution %}
    tap = k / (p.w.columns / {{ taps }});
    channel = k % (p.w.columns / {{ taps }});
{% endif %}
}

// Reads the next slice into x_next and w_next. Outside x it is zero, so w_next may stay as it was.
fn fetch(end: u32) {
    let inside = k < end;
{% if convolution %}
    let shift = vec2i(vec2u(tap % {{ side }}, tap / {{ side }})){{ " * 2" if folded }};
{% endif %}
{% for n in range(x_loads | length) %}
    {% if convolution %}
    x_next[{{ n }}] = word_of_image(x_rows[{{ n }}], corners[{{ n }}] + shift, inside);
    {% else %}
    x_next[{{ n }}] = vec4u();
    if inside {
        x_next[{{ n }}] = x[x_rows[{{ n }}] + k / WORD];
    }
    {% endif %}
{% endfor %}
{% for n in range(w_loads | length) %}
    if inside {
        w_next[{{ n }}] = w[w_rows[{{ n }}] + k / WORD];
    }
{% endfor %}
    k += DEPTH;
{% if convolution %}
    channel += p.channel_step;
    let next_tap = channel * {{ taps }} >= p.w.columns;
    channel -= select(0u, p.w.columns / {{ taps }}, next_tap);
    tap += p.tap_step + u32(next_tap);
{% endif %}
}

{% if tile.eight_bit %}
// The word after a row's codes begins with its scale.
fn scale_of_w(tile: Tile, column: u32) -> f32 {
    return bitcast<f32>(w[(start_of_w(tile, column) + p.w.columns) / WORD].x);
}

fn scale_of_x(tile: Tile, row: u32) -> f32 {
    return bitcast<f32>(x[index_x(min(tile.top + row, p.rows - 1u), p.w.columns) / WORD].x);
}
{% endif %}
