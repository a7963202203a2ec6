// Rows of f32 numbers as tightly packed bytes, rounded as numpy rounds them.

struct Packed {
    first: u32,    // of the rows' numbers, counted without their padding
    count: u32,
    columns: u32,
    pitch: u32,
    scale: f32,    // number × scale + shift runs from 0 to 1
    shift: f32,
    not_finite: atomic<u32>,
    spare: u32,
    words: array<u32>,
}

@group(0) @binding(0) var<storage, read> rows: array<u32>;
@group(0) @binding(1) var<storage, read_write> p: Packed;

const EXPONENT = 0x7f800000u;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let start = 4u * thread.x;
    if start >= p.count {
        return;
    }
    var word = 0u;
    for (var n = 0u; n < 4u; n++) {
        let at = p.first + min(start + n, p.count - 1u);
        let bits = rows[at / p.columns * p.pitch + at % p.columns];
        // By its bits, since a compiler may assume that no float is NaN or infinite.
        if (bits & EXPONENT) == EXPONENT {
            atomicStore(&p.not_finite, 1u);
        }
        let level = saturate(bitcast<f32>(bits) * p.scale + p.shift);
        word |= u32(round(level * 255.0)) << (8u * n);
    }
    p.words[thread.x] = word;
}
