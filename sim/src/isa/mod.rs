//! Instructions as the interpreter wants them: decoded once, with every operand in a fixed field.
//!
//! Both register files share one numbering, `$m0` to `$m15` and then `$a0` to `$a15`. An unused
//! source field names a zero register and an unused immediate is 0, so an operand that may be
//! either is their sum. A destination that discards its value names [`SINK`], so no write needs a
//! test.

mod table;

pub(crate) use table::{Code, Form, control_register, forms, is_unmodelled};

pub(crate) const LR: u8 = 10;
pub(crate) const SP: u8 = 11;
pub(crate) const WORKER_BASE: u8 = 12;
pub(crate) const VERTEX_BASE: u8 = 13;
pub(crate) const ZERO: u8 = 15;
pub(crate) const A0: u8 = 16;
/// The first of the pair `$azeros`.
pub(crate) const ZEROS: u8 = 30;
pub(crate) const SINK: u8 = 32;

/// One half of a bundle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Op<C> {
    pub code: C,
    pub args: Args,
}

/// Operands. [`table`] says which field takes which.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Args {
    /// The destination.
    pub d: u8,
    /// A second destination, or the source of a store. For [`Aux`], the result's upper word.
    pub e: u8,
    pub a: u8,
    pub b: u8,
    /// A third source. For [`Aux`], the upper word of `a`, which a broadcast makes `a` again.
    pub c: u8,
    pub imm: u32,
    /// A bit for each register that is read, apart from those that always hold zero.
    pub reads: u32,
    /// Likewise for those written.
    pub writes: u32,
}

impl Args {
    pub(crate) const NONE: Self = Self {
        d: SINK,
        e: SINK,
        a: ZERO,
        b: ZEROS,
        c: ZERO,
        imm: 0,
        reads: 0,
        writes: 0,
    };
}

/// What a context issues in one slot: a bundle, or one instruction beside an idle pipeline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Issue {
    pub main: Op<Main>,
    pub aux: Op<Aux>,
    /// 1, or 2 for a bundle.
    pub words: u8,
    /// The further slots for which a slow instruction holds its worker.
    pub stall: u8,
    pub worker_only: bool,
}

impl Issue {
    /// A word that is data, a gap, or the second half of a bundle.
    pub(crate) const VACANT: Self = Self::solo(Main::Vacant, 0);

    pub(crate) const fn solo(code: Main, imm: u32) -> Self {
        Self {
            main: Op {
                code,
                args: Args { imm, ..Args::NONE },
            },
            aux: Op {
                code: Aux::Nop,
                args: Args::NONE,
            },
            words: 1,
            stall: 0,
            worker_only: false,
        }
    }
}

/// The operations of the main pipeline: integers, memory and control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Main {
    Nop,
    Add,
    /// Subtracts `a` from the other operand, which may be an immediate.
    Sub,
    Mul,
    Min,
    Max,
    Abs,
    Equal,
    Unequal,
    Less,
    Below,
    ShiftLeft,
    ShiftRight,
    ShiftSigned,
    LeadingZeros,
    LeadingSigns,
    CountOnes,
    MoveIf,
    Bits(Bits),
    Pack,
    Load(Width),
    LoadStep(Width),
    Store32,
    Store64,
    Store32Step,
    Store64Step,
    /// Two loads through packed addresses: 64 bits, and this width.
    LoadTwoPace(Width),
    LoadStorePace,
    LoadTwoStorePace,
    StorePace,
    /// A load from a base plus a 16-bit delta, beside a load of the next delta.
    LoadDelta(Width),
    LoadDeltaPair,
    Jump,
    Call,
    JumpIfZero,
    JumpUnlessZero,
    JumpIfNegative,
    JumpUnlessNegative,
    CountDown,
    Repeat,
    Get,
    Put,
    Exit(Status),
    Trap,
    Run,
    RunAll,
    Sync,
    /// Loads this many 64-bit weights for the matrix unit.
    LoadWeights(u8),
    /// The end of a call from the host.
    Return,
    Vacant,
    /// These two fault, and their immediate is the index of a note.
    Unmodelled,
    Undefined,
}

impl Main {
    /// Whether this is a control or system instruction, which the body of a `rpt` cannot hold.
    pub(crate) fn is_control(self) -> bool {
        use Main::*;
        self.is_jump()
            || matches!(
                self,
                Repeat | Get | Put | Exit(_) | Trap | Run | RunAll | Sync
            )
    }

    pub(crate) fn is_jump(self) -> bool {
        use Main::*;
        matches!(
            self,
            Jump | Call
                | JumpIfZero
                | JumpUnlessZero
                | JumpIfNegative
                | JumpUnlessNegative
                | CountDown
        )
    }

    pub(crate) fn is_supervisor_only(self) -> bool {
        matches!(
            self,
            Self::Run | Self::RunAll | Self::Sync | Self::LoadWeights(_) | Self::Return
        )
    }
}

/// What makes a worker's exit status true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Zero,
    NotZero,
    Negative,
    NotNegative,
}

/// The size of a load, and how it fills its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Unsigned8,
    Signed8,
    Broadcast8,
    Unsigned16,
    Signed16,
    Broadcast16,
    Word,
    Pair,
    Quad,
}

impl Width {
    #[inline]
    pub(crate) fn bytes(self) -> u32 {
        match self {
            Self::Unsigned8 | Self::Signed8 | Self::Broadcast8 => 1,
            Self::Unsigned16 | Self::Signed16 | Self::Broadcast16 => 2,
            Self::Word => 4,
            Self::Pair => 8,
            Self::Quad => 16,
        }
    }
}

/// Operations that move bits without reading them as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bits {
    And,
    AndNot,
    Or,
    Xor,
    Xnor,
    ReverseInBytes,
    Roll16,
    Roll8Left,
    Roll8Right,
    Swap16,
    Swap8,
    Sort8,
    LowHalves,
    HighHalves,
    EvenBytes,
    OddBytes,
    ZipLow,
    ZipHigh,
}

/// The operations of the auxiliary pipeline, which only workers have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aux {
    Nop,
    Bits(Bits),
    /// The same on each word of a pair.
    Bits64(Bits),
    Roll32,
    LowWords,
    HighWords,
    Binary(Lanes, Binary),
    Compare(Lanes, Compare),
    Unary(Lanes, Unary),
    Clamp(Lanes),
    Convert(Lanes, Lanes),
    FromSigned,
    FromUnsigned,
    ToSigned,
    ToUnsigned,
    Round,
    Class,
    /// Adds neighbouring lanes, into single precision.
    PairSums(Lanes),
    PairMaxima(Lanes),
    Accumulate(Lanes, Term),
    MultiplyAccumulate(Lanes),
    /// Reads two accumulators and shifts two values in behind the rest.
    ShiftAccumulators(Lanes),
    ReadAccumulators,
    Axpy,
    Mix,
    Matrix(Matrix),
    /// The two halves of a transpose through the accumulators.
    SortIn,
    SortOut,
    Random,
    Gaussian(Lanes),
    RandomMask(Lanes),
    Symmetric(Lanes),
    Get,
    Put,
}

impl Aux {
    /// The slots that the instruction takes. Those of `f32div`, `f32exp`, `f32sqrt` and `f32tanh`
    /// are published; the other functions of one `f32` are charged as the nearest of these.
    pub(crate) fn slots(self) -> u8 {
        match self {
            Self::Binary(_, Binary::Div)
            | Self::Unary(Lanes::F32, Unary::Exp | Unary::Exp2 | Unary::Reciprocal) => 3,
            Self::Unary(Lanes::F32, _) => 5,
            _ => 1,
        }
    }
}

/// The type and count of the numbers in an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lanes {
    F32,
    F32x2,
    F32x4,
    /// The low half of a register as a source, and both halves as a result.
    F16,
    F16x2,
    F16x4,
    F16x8,
}

impl Lanes {
    #[inline]
    pub(crate) fn count(self) -> usize {
        match self {
            Self::F32 | Self::F16 => 1,
            Self::F32x2 | Self::F16x2 => 2,
            Self::F32x4 | Self::F16x4 => 4,
            Self::F16x8 => 8,
        }
    }

    #[inline]
    pub(crate) fn is_half(self) -> bool {
        !matches!(self, Self::F32 | Self::F32x2 | Self::F32x4)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    AbsAdd,
    AbsMax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unary {
    Exp,
    Exp2,
    Ln,
    Log2,
    Sigmoid,
    Tanh,
    Sqrt,
    Reciprocal,
    ReciprocalSqrt,
}

/// The operands of an instruction of the matrix unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrix {
    pub input: Lanes,
    pub partials: Lanes,
    pub output: Lanes,
    pub sets: u8,
    pub is_convolution: bool,
}

/// What an accumulating instruction adds for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Value,
    Magnitude,
    Square,
}

/// The immediate of a first source written `:BL`, which stands for its low half in every lane.
pub(crate) const BROADCAST_LOW: u32 = 1;
/// Likewise `:BU`, for the high half.
pub(crate) const BROADCAST_HIGH: u32 = 2;

/// The indices of the control registers that `get` and `put` reach.
pub(crate) mod csr {
    pub(crate) const PC: u32 = 0;
    pub(crate) const WSR: u32 = 1;
    pub(crate) const VERTEX_BASE: u32 = 2;
    pub(crate) const WORKER_BASE: u32 = 3;
    pub(crate) const REPEAT_COUNT: u32 = 4;
    pub(crate) const FP_ICTL: u32 = 32;
    /// The real index is not public.
    pub(crate) const CR: u32 = 254;
    pub(crate) const CCCSLOAD: u32 = 80;
    pub(crate) const COUNT_L: u32 = 96;
    pub(crate) const COUNT_U: u32 = 97;
    pub(crate) const DBG_DATA: u32 = 112;
}

/// The indices of those that `uget` and `uput` reach.
pub(crate) mod upper_csr {
    pub(crate) const FP_STS: u32 = 0;
    pub(crate) const FP_CLR: u32 = 1;
    pub(crate) const FP_CTL: u32 = 2;
    pub(crate) const PRNG_FIRST: u32 = 3;
    pub(crate) const PRNG_LAST: u32 = 6;
    pub(crate) const PRNG_SEED: u32 = 7;
    pub(crate) const TAS: u32 = 8;
}
