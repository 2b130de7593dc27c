//! The main pipeline: integers, addressing and branches.

use super::access::{Bus, Stop};
use super::bits;
use super::thread::{Repeat, Thread, split};
use crate::FaultKind;
use crate::isa::{Args, Main, Op, Width, ZERO};

const MAX_REPEAT_COUNT: u32 = 0xffff;

/// Where a context goes after an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Jumped,
    /// The instruction is the machine's to execute.
    System,
}

/// The thread's `pc` is already past the instruction or its bundle.
#[inline(always)]
pub(super) fn execute<const WATCH: bool>(
    thread: &mut Thread,
    bus: &mut Bus<'_>,
    op: &Op<Main>,
) -> Result<Flow, Stop> {
    let args = &op.args;
    let x = thread.registers[args.a];
    let y = thread.registers[args.c].wrapping_add(args.imm);
    let jump_if = |thread: &mut Thread, taken: bool| {
        if !taken {
            return Ok(Flow::Next);
        }
        thread.pc = y;
        Ok(Flow::Jumped)
    };
    let base = |thread: &Thread| x.wrapping_add(thread.registers[args.b]);
    let indexed = |thread: &Thread, bytes: u32| base(thread).wrapping_add(y.wrapping_mul(bytes));
    let step = |thread: &mut Thread, bytes: u32| {
        let stepped = thread.registers[args.b].wrapping_add(y.wrapping_mul(bytes));
        update(thread, args.b, stepped);
        Ok(Flow::Next)
    };

    thread.registers[args.d] = match op.code {
        Main::Nop => return Ok(Flow::Next),
        Main::Add => x.wrapping_add(y),
        Main::Sub => y.wrapping_sub(x),
        Main::Mul => x.wrapping_mul(y),
        Main::Min => x.cast_signed().min(y.cast_signed()).cast_unsigned(),
        Main::Max => x.cast_signed().max(y.cast_signed()).cast_unsigned(),
        Main::Abs => x.cast_signed().unsigned_abs(),
        Main::Equal => (x == y).into(),
        Main::Unequal => (x != y).into(),
        Main::Less => (x.cast_signed() < y.cast_signed()).into(),
        Main::Below => (x < y).into(),
        Main::ShiftLeft => x.wrapping_shl(y),
        Main::ShiftRight => x.wrapping_shr(y),
        Main::ShiftSigned => x.cast_signed().wrapping_shr(y).cast_unsigned(),
        Main::LeadingZeros => x.leading_zeros(),
        Main::LeadingSigns => x.leading_zeros().max(x.leading_ones()) - 1,
        Main::CountOnes => x.count_ones(),
        Main::MoveIf if x == 0 => return Ok(Flow::Next),
        Main::MoveIf => y,
        Main::Bits(operation) => bits::apply(operation, x, y),
        Main::Pack => {
            let packed = Packed([x, thread.registers[args.b], y]).words();
            thread.registers.set_pair(args.d, packed);
            return Ok(Flow::Next);
        }

        Main::Load(width) => {
            let address = indexed(thread, width.bytes());
            let is_early = thread.repeat.count > 0;
            bus.load::<WATCH>(thread, args.d, address, width, is_early)?;
            return Ok(Flow::Next);
        }
        Main::LoadStep(width) => {
            bus.load::<WATCH>(thread, args.d, base(thread), width, true)?;
            return step(thread, width.bytes());
        }
        Main::Store32 => {
            bus.store_word::<WATCH>(thread, args.e, indexed(thread, 4))?;
            return Ok(Flow::Next);
        }
        Main::Store64 => {
            bus.store_pair::<WATCH>(thread, thread.registers.pair(args.e), indexed(thread, 8))?;
            return Ok(Flow::Next);
        }
        Main::Store32Step => {
            bus.store_word::<WATCH>(thread, args.e, base(thread))?;
            return step(thread, 4);
        }
        Main::Store64Step => {
            bus.store_pair::<WATCH>(thread, thread.registers.pair(args.e), base(thread))?;
            return step(thread, 8);
        }
        Main::LoadTwoPace(_) | Main::LoadStorePace | Main::LoadTwoStorePace | Main::StorePace => {
            return pace::<WATCH>(thread, bus, op).map(|()| Flow::Next);
        }
        Main::LoadDelta(_) | Main::LoadDeltaPair => {
            return load_with_delta::<WATCH>(thread, bus, op).map(|()| Flow::Next);
        }

        Main::Jump => return jump_if(thread, true),
        Main::JumpIfZero => return jump_if(thread, x == 0),
        Main::JumpUnlessZero => return jump_if(thread, x != 0),
        Main::JumpIfNegative => return jump_if(thread, x.cast_signed() < 0),
        Main::JumpUnlessNegative => return jump_if(thread, x.cast_signed() >= 0),
        Main::CountDown => {
            thread.registers[args.a] = x.saturating_sub(1);
            return jump_if(thread, x != 0);
        }
        Main::Call => {
            thread.registers[args.d] = thread.pc;
            return jump_if(thread, true);
        }
        Main::Repeat => return repeat(thread, y, u32::from(args.b) + 1),

        Main::Get
        | Main::Put
        | Main::Exit(_)
        | Main::Trap
        | Main::Run
        | Main::RunAll
        | Main::Sync
        | Main::LoadWeights(_)
        | Main::Return
        | Main::Vacant
        | Main::Unmodelled
        | Main::Undefined => return Ok(Flow::System),
    };
    Ok(Flow::Next)
}

/// Writes a register that is also a source, and so may be `$mzero` itself rather than the sink.
#[inline(always)]
fn update(thread: &mut Thread, register: u8, value: u32) {
    thread.registers[register] = value;
    thread.registers[ZERO] = 0;
}

fn repeat(thread: &mut Thread, count: u32, bundles: u32) -> Result<Flow, Stop> {
    let (first, end) = (thread.pc, thread.pc + 8 * bundles);
    match count {
        0 => {
            thread.pc = end;
            Ok(Flow::Jumped)
        }
        1..=MAX_REPEAT_COUNT => {
            thread.repeat = Repeat { first, end, count };
            Ok(Flow::Next)
        }
        _ => Err(FaultKind::RepeatCount { count }.into()),
    }
}

/// Three addresses in a register pair: one at the bottom of each word, and a third in what is left.
struct Packed([u32; 3]);

impl Packed {
    const BITS: u32 = 21;
    const MASK: u32 = (1 << Self::BITS) - 1;
    const SPARE: u32 = 32 - Self::BITS;

    #[inline]
    fn new(words: u64) -> Self {
        let [low, high] = split(words);
        let third = low >> Self::BITS | high >> Self::BITS << Self::SPARE;
        Self([low, high, third].map(|address| address & Self::MASK))
    }

    #[inline]
    fn words(&self) -> u64 {
        let [first, second, third] = self.0.map(|address| address & Self::MASK);
        let high = second | third >> Self::SPARE << Self::BITS;
        super::thread::join(first | third << Self::BITS, high)
    }
}

/// The instructions that go through packed addresses.
///
/// Each access in turn has two bits of the immediate. They choose its stride: one element, or one
/// of the three signed 10-bit fields of the stride register.
fn pace<const WATCH: bool>(
    thread: &mut Thread,
    bus: &mut Bus<'_>,
    op: &Op<Main>,
) -> Result<(), Stop> {
    let Args {
        d, e, b, c, imm, ..
    } = op.args;
    let mut packed = Packed::new(thread.registers.pair(b));
    let (strides, mut selectors) = (thread.registers[c], imm);
    let mut take = |which: usize, bytes: u32| {
        let stride = match selectors & 3 {
            0 => 1,
            field => (strides << (32 - 10 * field)).cast_signed() >> 22,
        };
        selectors >>= 2;
        let address = packed.0[which];
        packed.0[which] = address.wrapping_add(stride.cast_unsigned().wrapping_mul(bytes));
        address
    };
    let stored = thread.registers.pair(e);
    match op.code {
        Main::LoadTwoPace(width) => {
            let [first, second] = [take(0, 8), take(1, width.bytes())];
            bus.load::<WATCH>(thread, d, first, Width::Pair, true)?;
            bus.load::<WATCH>(thread, e, second, width, true)?;
        }
        Main::LoadStorePace => {
            let [from, to] = [take(0, 8), take(2, 8)];
            bus.load::<WATCH>(thread, d, from, Width::Pair, true)?;
            bus.store_pair::<WATCH>(thread, stored, to)?;
        }
        Main::LoadTwoStorePace => {
            let [first, second, to] = [take(0, 8), take(1, 8), take(2, 8)];
            bus.load::<WATCH>(thread, d, first, Width::Pair, true)?;
            bus.load::<WATCH>(thread, d + 2, second, Width::Pair, true)?;
            bus.store_pair::<WATCH>(thread, stored, to)?;
        }
        _ => bus.store_pair::<WATCH>(thread, stored, take(2, 8))?,
    }
    thread.registers.set_pair(b, packed.words());
    Ok(())
}

/// Loads an element of a sparse array, and the offset of the next from a list.
fn load_with_delta<const WATCH: bool>(
    thread: &mut Thread,
    bus: &mut Bus<'_>,
    op: &Op<Main>,
) -> Result<(), Stop> {
    let Args { d, a, b, c, .. } = op.args;
    let (base, list, deltas) = (
        thread.registers[a],
        thread.registers[b],
        thread.registers[c],
    );
    let (width, delta, entry) = match op.code {
        Main::LoadDelta(width) => (width, deltas & 0xffff, Width::Unsigned16),
        _ => (Width::Word, deltas >> 16, Width::Word),
    };
    bus.load::<WATCH>(thread, d, base.wrapping_add(delta), width, true)?;
    bus.load::<WATCH>(thread, c, list, entry, true)?;
    update(thread, b, list.wrapping_add(entry.bytes()));
    Ok(())
}
