// Neighbouring threads take neighbouring columns of one bag, so their loads coalesce, and each
// folds its column in the bag's own order.

struct Scalars {
    codec: u32,
    width: u32,
    row_count: u32,
    bag_count: u32,
    pick_count: u32,
    mode: u32,
    in_order: u32,
    base: u32,
    first: u32,
    end: u32,
}

var<immediate> s: Scalars;
@group(0) @binding(0) var<storage> rows: array<Word>;
@group(0) @binding(1) var<storage> picks: array<u32>;
@group(0) @binding(2) var<storage> offsets: array<u32>;
@group(0) @binding(3) var<storage> weights: array<f32>;
@group(0) @binding(4) var<storage, read_write> out: array<Bits>;
@group(0) @binding(5) var<storage, read_write> faults: array<atomic<u32>>;

var<private> bad_pick = 0u;

// Does not branch, so that several loads can be in flight.
fn fetch(position: u32, column: u32) -> Bits {
    let row = select(picks[position - s.base], position - s.first, s.in_order != 0u);
    let good = row < s.row_count;
    bad_pick = max(bad_pick, select(~position, 0u, good));
    let unit = select(0u, row * (s.width / LANES) + column, good);
    return select(Bits(NAN), decode(rows[word_of(unit, s.codec)], unit, s.codec), good);
}

// Rises with the value of a number, and is the same for both zeros.
fn height(bits: Bits) -> Bits {
    return select(Bits(SIGN) + bits, Bits(SIGN) - (bits & Bits(~SIGN)), bits >= Bits(SIGN));
}

fn fold(so_far: Bits, next: Bits, weight: f32) -> Bits {
    if s.mode == POOL_MAX {
        let numbers = max(so_far & Bits(~SIGN), next & Bits(~SIGN)) <= Bits(INFINITY);
        return select(so_far, next, numbers & (height(next) > height(so_far)));
    }
    let value = bitcast<Values>(next);
    return bitcast<Bits>(bitcast<Values>(so_far) + value * weight);
}

// A GPU's quotient may be off by 2.5 in its last place, and NVIDIA's is. The remainder of the
// significands corrects that, so a mean that is a normal number has the CPU's bits.
fn divide(sum: Bits, size: f32) -> Bits {
    const ONE = 0x00800000u;
    const MARGIN = 32u;
    let divisor = bitcast<u32>(size) % ONE + ONE;
    let is_less = sum % ONE + ONE < Bits(divisor);
    let dividend = (sum % ONE + ONE) * select(Bits(1u), Bits(2u), is_less);
    let below = Bits(Values(dividend) / f32(divisor) * f32(ONE)) - MARGIN;
    // The products wrap, and their difference is small. No quotient of two floats is a tie.
    let rest = dividend * ONE - below * divisor;
    let significand = below + (rest + divisor / 2u) / divisor;

    let exponent = (sum & Bits(INFINITY)) / ONE;
    let drop = bitcast<u32>(size) / ONE - 126u + Bits(is_less);
    let exact = (sum & Bits(SIGN)) + (exponent - drop) * ONE + significand;
    let rough = bitcast<Bits>(bitcast<Values>(sum) / size);
    return select(rough, exact, (exponent >= drop) & (exponent != Bits(255u)));
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let thread = group_number(id, grid) * THREADS + lane;
    let bag = thread / (s.width / LANES);
    let column = thread % (s.width / LANES);
    if bag >= s.bag_count {
        return;
    }
    let start = offsets[bag];
    let stop = offsets[bag + 1u];
    if start > stop || stop > s.pick_count {
        atomicMax(&faults[BAD_BAG], ~bag);
        out[thread] = Bits(NAN);
        return;
    }
    if start == stop {
        out[thread] = Bits(0u);
        return;
    }
    var at = max(start, s.first);
    let end = min(stop, s.end);
    if at >= end {
        return;
    }

    var result = Bits(0u);
    if at > start {
        result = out[thread];
    } else if s.mode == POOL_MAX {
        result = fetch(at, column);
        at += 1u;
    }
    for (; end - at >= 4u; at += 4u) {
        var by = vec4(1.0);
        if s.mode == POOL_WEIGHTED {
            let i = at - s.base;
            by = vec4(weights[i], weights[i + 1u], weights[i + 2u], weights[i + 3u]);
        }
        let a = fetch(at, column);
        let b = fetch(at + 1u, column);
        let c = fetch(at + 2u, column);
        let d = fetch(at + 3u, column);
        result = fold(fold(fold(fold(result, a, by.x), b, by.y), c, by.z), d, by.w);
    }
    for (; at < end; at += 1u) {
        let weight = select(1.0, weights[at - s.base], s.mode == POOL_WEIGHTED);
        result = fold(result, fetch(at, column), weight);
    }

    if end == stop && s.mode != POOL_MAX {
        if s.mode == POOL_MEAN {
            result = divide(result, f32(stop - start));
        }
        result = select(result, Bits(NAN), (result & Bits(~SIGN)) > Bits(INFINITY));
    }
    out[thread] = result;
    if bad_pick != 0u {
        atomicMax(&faults[BAD_PICK], bad_pick);
    }
}
