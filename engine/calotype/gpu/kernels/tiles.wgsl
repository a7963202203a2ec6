// What both matrix products share: which tile a workgroup computes, and where its operands are.
// Each thread copies one column of octets from several rows. A convolution is the same product
// with x unfolded on the fly, so its patches are never stored.
{% set octets = tile.depth // 8 %}
{% set rows_at_once = threads // octets %}

struct Tile {
    top: u32,
    left: u32,
    part: u32,   // of a split sum
    first: u32,  // this part's range of the inner dimension
    end: u32,
}

// Workgroups that run together cover a compact block, so they share operands in the cache.
fn tile_of(group: u32) -> Tile {
    let down = (p.rows + {{ tile.rows - 1 }}u) / {{ tile.rows }}u;
    let across = (p.out.columns + {{ tile.columns - 1 }}u) / {{ tile.columns }}u;
    let part = group / (down * across);
    let number = group % (down * across);
    let stripe = number / (8u * across) * 8u;
    let height = min(down - stripe, 8u);
    let within = number - stripe * across;
    return Tile(
        (stripe + within % height) * {{ tile.rows }}u,
        within / height * {{ tile.columns }}u,
        part,
        part * p.depth,
        min((part + 1u) * p.depth, p.w.columns),
    );
}

{% set x_loads = range(-(-tile.rows // rows_at_once)) %}
{% set w_loads = range(-(-tile.columns // rows_at_once)) %}
var<private> k: u32;  // this thread's place in the inner dimension
var<private> x_rows: array<u32, {{ x_loads | length }}>;
var<private> w_rows: array<u32, {{ w_loads | length }}>;
var<private> x_next: array<vec4u, {{ x_loads | length }}>;
var<private> w_next: array<vec4u, {{ w_loads | length }}>;
{% if convolution %}
var<private> corners: array<vec2i, {{ x_loads | length }}>;  // of each row's patch
var<private> tap: u32;
var<private> channel: u32;
{% endif %}

fn begin_fetching(tile: Tile, thread: u32) {
    k = tile.first + thread % {{ octets }}u * 8u;
{% for n in w_loads %}
    w_rows[{{ n }}] = index_w(min(tile.left + thread / {{ octets }}u + {{ n * rows_at_once }}u, p.out.columns - 1u), 0u) / 8u;
{% endfor %}
{% for n in x_loads %}
    {
        let row = min(tile.top + thread / {{ octets }}u + {{ n * rows_at_once }}u, p.rows - 1u);
    {% if convolution %}
        let line = row / p.output_width;
        let image = line / p.output_lines;
        let pixel = vec2u(row - line * p.output_width, line - image * p.output_lines + p.first_output_line);
        corners[{{ n }}] = vec2i(pixel * p.stride) - i32(p.padding);
        x_rows[{{ n }}] = (image * p.stored_lines - p.first_stored_line) * p.stored_width;
    {% else %}
        x_rows[{{ n }}] = index_x(row, 0u) / 8u;
    {% endif %}
    }
{% endfor %}
{% if convolution %}
    tap = k / (p.w.columns / 9u);
    channel = k % (p.w.columns / 9u);
{% endif %}
}

// Reads the next slice into x_next and w_next. Whatever lies outside the operands is zero.
fn fetch(end: u32) {
    let inside = k < end;
{% if convolution %}
    let shift = vec2i(vec2u(tap % 3u, tap / 3u));
{% endif %}
{% for n in x_loads %}
    x_next[{{ n }}] = vec4u();
    {% if convolution %}
    let seen{{ n }} = vec2u(corners[{{ n }}] + shift);
    if inside & (seen{{ n }}.x < p.width) & (seen{{ n }}.y < p.height) {
        let pixel = seen{{ n }} >> vec2u(p.upsampled);
        x_next[{{ n }}] = x[index_x(x_rows[{{ n }}] + pixel.y * p.stored_width + pixel.x, channel) / 8u];
    }
    {% else %}
    if inside {
        x_next[{{ n }}] = x[x_rows[{{ n }}] + k / 8u];
    }
    {% endif %}
{% endfor %}
{% for n in w_loads %}
    w_next[{{ n }}] = vec4u();
    if inside {
        w_next[{{ n }}] = w[w_rows[{{ n }}] + k / 8u];
    }
{% endfor %}
    k += {{ tile.depth }}u;
{% if convolution %}
    channel += p.channel_step;
    let wraps = channel * 9u >= p.w.columns;
    channel -= select(0u, p.w.columns / 9u, wraps);
    tap += p.tap_step + u32(wraps);
{% endif %}
}
