// The Kronecker product of x and w.
{% from "entry.wgsl" import entry %}
{% include "prelude.wgsl" %}

fn work(group: u32, thread: u32) {
    let octets = (p.out.columns + 7u) / 8u;
    let item = group * 256u + thread;
    if item / octets >= p.rows {
        return;
    }
    let row = item / octets + p.first_row;
    let column = item % octets * 8u;
    var numbers = Octet();
    if p.w.columns % 8u == 0u {
        numbers = load_w(row % p.height, column % p.w.columns) * number_x(row / p.height, column / p.w.columns);
    } else {
        for (var n = 0u; n < min(8u, p.out.columns - column); n++) {
            let left = number_x(row / p.height, (column + n) / p.w.columns);
            numbers[n / 4u][n % 4u] = left * number_w(row % p.height, (column + n) % p.w.columns);
        }
    }
    store(item / octets, column, numbers);
}

{{ entry(256) }}
