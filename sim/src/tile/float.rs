//! The aux pipeline: floating point, and the state that goes with it.

use super::access::Stop;
use super::bits;
use super::numbers::{DIVISION_BY_ZERO, INVALID, OVERFLOW, lane, mask};
use super::random::Random;
use super::thread::{Thread, join, split};
use crate::FaultKind;
use crate::isa::{
    Aux, BROADCAST_HIGH, BROADCAST_LOW, Binary, Compare, Lanes, Op, Unary, upper_csr,
};

/// The bit of `$FP_CLR` that zeroes the accumulators.
const ZERO_ACCUMULATORS: u32 = 1 << 3;

#[derive(Default)]
pub(super) struct FloatUnit {
    pub accumulators: [f32; 32],
    /// `$FP_CTL` and `$FP_STS`.
    pub control: u32,
    status: u32,
    /// The exceptions that this instruction raised and `control` enables.
    trapped: u32,
    /// `$TAS`.
    scale: u32,
    pub random: Random,
}

/// Returns the result, which the caller writes once the other half of the bundle has read.
#[inline(always)]
pub(super) fn execute(thread: &mut Thread, op: &Op<Aux>, weights: &[u64; 64]) -> Result<u64, Stop> {
    let (args, registers, unit) = (&op.args, &thread.registers, &mut thread.float);
    let (x, y) = (
        join(registers[args.a], registers[args.c]),
        registers.pair(args.b),
    );
    // The commonest are spelled out, so that they compile to straight code.
    let result = match op.code {
        Aux::Bits(operation) => {
            return Ok(bits::apply(operation, split(x)[0], split(y)[0] | args.imm).into());
        }
        Aux::Binary(Lanes::F32x2, Binary::Add) => unit.binary(Lanes::F32x2, Binary::Add, x, y),
        Aux::Binary(Lanes::F32x2, Binary::Mul) => unit.binary(Lanes::F32x2, Binary::Mul, x, y),
        Aux::Binary(Lanes::F16x4, Binary::Add) if args.imm == 0 => {
            unit.binary(Lanes::F16x4, Binary::Add, x, y)
        }
        Aux::Convert(Lanes::F16x2, Lanes::F32x2) => {
            unit.pack(Lanes::F32x2, |_, i| lane(Lanes::F16x2, x, i))
        }
        Aux::Matrix(shape) => unit.matrix(shape, [x, y], args.imm, weights)?,
        Aux::Get => unit.get(args.imm)?.into(),
        Aux::Put => unit.put(args.imm, split(x)[0]).map(|()| 0)?,
        code => unit.other(code, [x, registers.pair(args.a + 2)], y, args.imm)?,
    };
    if unit.trapped != 0 {
        return Err(unit.exception().into());
    }
    Ok(result)
}

impl FloatUnit {
    pub(super) fn new(tile: u32, index: usize) -> Self {
        Self {
            random: Random::seeded(tile << 3 | split(index as u64)[0]),
            ..Self::default()
        }
    }

    pub(super) fn start(&mut self, control: u32) {
        (self.control, self.status, self.trapped) = (control, 0, 0);
    }

    pub(super) fn raise(&mut self, exception: u32) {
        self.status |= exception;
        self.trapped |= exception & self.control;
    }

    #[cold]
    fn exception(&self) -> FaultKind {
        FaultKind::FloatingPoint(match self.trapped {
            DIVISION_BY_ZERO => "division by zero",
            OVERFLOW => "overflow",
            _ => "invalid operation",
        })
    }

    fn get(&self, register: u32) -> Result<u32, FaultKind> {
        use upper_csr::*;
        Ok(match register {
            FP_STS => self.status,
            FP_CLR | PRNG_SEED => 0,
            FP_CTL => self.control,
            PRNG_FIRST..=PRNG_LAST => self.random.words[(register - PRNG_FIRST) as usize],
            TAS => self.scale,
            _ => return Err(unmodelled(register)),
        })
    }

    fn put(&mut self, register: u32, value: u32) -> Result<(), FaultKind> {
        use upper_csr::*;
        match register {
            FP_CLR => {
                self.status &= !value;
                if value & ZERO_ACCUMULATORS != 0 {
                    self.accumulators.fill(0.0);
                }
            }
            FP_CTL => self.control = value,
            PRNG_FIRST..=PRNG_LAST => self.random.words[(register - PRNG_FIRST) as usize] = value,
            PRNG_SEED => self.random = Random::seeded(value),
            TAS => self.scale = value,
            _ => return Err(unmodelled(register)),
        }
        Ok(())
    }

    #[inline(always)]
    fn binary(&mut self, lanes: Lanes, operation: Binary, x: u64, y: u64) -> u64 {
        self.pack(
            lanes,
            #[inline(always)]
            |unit, index| {
                let (x, y) = (lane(lanes, x, index), lane(lanes, y, index));
                let value = match operation {
                    Binary::Add => x + y,
                    Binary::Sub => x - y,
                    Binary::Mul => x * y,
                    Binary::Div => x / y,
                    Binary::Min => -maximum(-x, -y),
                    Binary::Max => maximum(x, y),
                    Binary::AbsAdd => x.abs() + y.abs(),
                    Binary::AbsMax => maximum(x.abs(), y.abs()),
                };
                unit.result(value, &[x, y])
            },
        )
    }

    /// `wide` is the first source with the two registers after it.
    #[inline(never)]
    fn other(&mut self, code: Aux, wide: [u64; 2], y: u64, imm: u32) -> Result<u64, Stop> {
        let x = wide[0];
        let ([x0, x1], [y0, y1]) = (split(x), split(y));
        let scalar = lane(Lanes::F32, x, 0);
        let first = match imm {
            BROADCAST_LOW => (x & 0xffff) * 0x1_0001_0001_0001,
            BROADCAST_HIGH => (x >> 16 & 0xffff) * 0x1_0001_0001_0001,
            _ => x,
        };
        Ok(match code {
            Aux::Bits64(op) => join(bits::apply(op, x0, y0), bits::apply(op, x1, y1)),
            Aux::Roll32 => join(x1, y0),
            Aux::LowWords => join(x0, y0),
            Aux::HighWords => join(x1, y1),
            Aux::Binary(lanes, operation) => self.binary(lanes, operation, first, y),
            Aux::Compare(lanes, relation) => mask(lanes, |i| {
                compare(relation, lane(lanes, first, i), lane(lanes, y, i))
            }),
            Aux::Unary(lanes, function) => self.pack(lanes, |unit, i| {
                let x = lane(lanes, x, i);
                unit.result(evaluate(function, x), &[x])
            }),
            Aux::Clamp(lanes) => self.pack(lanes, |_, i| match lane(lanes, x, i) {
                x if x.is_nan() => x,
                x => -maximum(-maximum(x, lane(lanes, y, 0)), -lane(lanes, y, 1)),
            }),
            Aux::Convert(from, to) => self.pack(to, |_, i| lane(from, wide[i / 2], i % 2)),
            Aux::FromSigned => (x0.cast_signed() as f32).to_bits().into(),
            Aux::FromUnsigned => (x0 as f32).to_bits().into(),
            Aux::ToSigned => self.integer(scalar, i32::MIN.into(), i32::MAX.into()),
            Aux::ToUnsigned => self.integer(scalar, 0, u32::MAX.into()),
            Aux::Round => round(scalar, imm)?.to_bits().into(),
            Aux::Class => class(f32::from_bits(x0)),
            Aux::PairSums(lanes) => self.pack(Lanes::F32x2, |unit, i| {
                let pair = [2 * i, 2 * i + 1].map(|i| lane(lanes, x, i % lanes.count()));
                unit.result(pair[0] + pair[1], &pair)
            }),
            Aux::PairMaxima(lanes) => self.pack(Lanes::F16x2, |_, i| {
                let [a, b] = [2 * i, 2 * i + 1].map(|i| lane(lanes, x, i % lanes.count()));
                maximum(a, b)
            }),

            Aux::Accumulate(lanes, term) => {
                self.accumulate(lanes, term, wide);
                0
            }
            Aux::MultiplyAccumulate(lanes) => {
                self.multiply_accumulate(lanes, x, y);
                0
            }
            Aux::ShiftAccumulators(lanes) => self.shift_accumulators(lanes, y, imm),
            Aux::ReadAccumulators => self.read_accumulators(Lanes::F16x4),
            Aux::Axpy => {
                let scales = [lane(Lanes::F32, self.scale.into(), 0), 1.0];
                self.blend(Lanes::F32x2, scales, x, y)
            }
            Aux::Mix => {
                let scales = [0, 1].map(|i| lane(Lanes::F16x2, self.scale.into(), i));
                self.blend(Lanes::F16x4, scales, x, y)
            }

            Aux::SortIn => self.sort_in([x, y], imm),
            Aux::SortOut => self.sort_out(imm),

            Aux::Random => self.random.next(),
            Aux::Gaussian(lanes) => self.pack(lanes, |unit, _| unit.random.gaussian()),
            Aux::RandomMask(lanes) => {
                let (draws, keep_below) = (self.random.next(), y & 0x1_ffff);
                x & mask(lanes, |i| draws >> (16 * i) & 0xffff < keep_below)
            }
            Aux::Symmetric(lanes) => self.pack(lanes, |_, i| {
                let width = if lanes.is_half() { 16 } else { 32 };
                let number = x >> (width * i) & ((1 << width) - 1);
                ((2 * number + 1).cast_signed() - (1 << width)) as f32 / (2_u64 << width) as f32
            }),
            Aux::Nop | Aux::Bits(_) | Aux::Matrix(_) | Aux::Get | Aux::Put => {
                unreachable!("the caller does these")
            }
        })
    }

    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
    fn integer(&mut self, value: f32, lowest: i64, highest: i64) -> u64 {
        let nearest = value.round_ties_even() as i64;
        if value.is_nan() || !(lowest..=highest).contains(&nearest) {
            self.raise(INVALID);
        }
        nearest.clamp(lowest, highest).cast_unsigned()
    }
}

fn unmodelled(register: u32) -> FaultKind {
    FaultKind::Unmodelled(format!("this use of upper control register {register}"))
}

/// A number beats a NaN, and +0 beats -0 on every host.
#[inline]
fn maximum(x: f32, y: f32) -> f32 {
    if x.is_nan() || !y.is_nan() && x.total_cmp(&y).is_lt() {
        y
    } else {
        x
    }
}

fn compare(relation: Compare, x: f32, y: f32) -> bool {
    match relation {
        Compare::Eq => x == y,
        Compare::Ne => x != y,
        Compare::Lt => x < y,
        Compare::Le => x <= y,
        Compare::Gt => x > y,
        Compare::Ge => x >= y,
    }
}

/// Working in double precision makes the result all but independent of the host's library.
#[expect(clippy::cast_possible_truncation, reason = "this is the rounding")]
fn evaluate(function: Unary, x: f32) -> f32 {
    let x = f64::from(x);
    let exact = match function {
        Unary::Exp => x.exp(),
        Unary::Exp2 => x.exp2(),
        Unary::Ln => x.ln(),
        Unary::Log2 => x.log2(),
        Unary::Sigmoid => (1.0 + (-x).exp()).recip(),
        Unary::Tanh => x.tanh(),
        Unary::Sqrt => x.sqrt(),
        Unary::Reciprocal => x.recip(),
        Unary::ReciprocalSqrt => x.sqrt().recip(),
    };
    exact as f32
}

fn round(x: f32, mode: u32) -> Result<f32, FaultKind> {
    Ok(match mode {
        0 => x.round_ties_even(),
        1 => x.ceil(),
        2 => x.floor(),
        3 => x.trunc(),
        4 => x.round(),
        _ => return Err(FaultKind::Unmodelled(format!("rounding mode {mode}"))),
    })
}

/// The classes of IEEE 754, numbered from 1 in the standard's order.
fn class(x: f32) -> u64 {
    use std::num::FpCategory;
    let magnitude = match x.classify() {
        FpCategory::Nan => return 1 + u64::from(x.to_bits() >> 22 & 1),
        FpCategory::Zero => 0,
        FpCategory::Subnormal => 1,
        FpCategory::Normal => 2,
        FpCategory::Infinite => 3,
    };
    if x.is_sign_negative() {
        6 - magnitude
    } else {
        7 + magnitude
    }
}
