//! Every mnemonic, with the operands that it takes.
//!
//! A pattern lists operands in source order as `field:class`, with `|` between alternatives and a
//! leading `?` on the one that may be left out. The field is one of [`Args`](super::Args), `i`
//! being the immediate, and a capital marks a destination.
//!
//! | Class | Operand |
//! |---|---|
//! | `m`, `mm`, `a`, `aa`, `aaaa` | A register, pair or quad |
//! | the same, then `+=`, `++` or `@` | One that is written so, and is both read and changed |
//! | the same, then `!` | One that is read and changed, with no mark in the source |
//! | `B`, `H` | `$aN:B`; `$aN:BL` or `$aN:BU` (`:B` and `:BL` are one encoding) |
//! | `zN`, `sN`, `xN` | An immediate of N bits: unsigned, signed, or either |
//! | `n16` | A signed immediate, to be negated |
//! | `t12` | Twelve bits at the bottom or at the top of a word |
//! | `pc` | The address of an instruction |

use std::{collections::HashMap, sync::LazyLock};

use super::{
    Aux, Binary, Bits, Compare, Lanes, Main, Matrix, Status, Term, Unary, Width, csr, upper_csr,
};

/// An operation of either pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Main(Main),
    Aux(Aux),
}

/// One way to write an instruction.
#[derive(Debug)]
pub(crate) struct Form {
    pub code: Code,
    pub pattern: String,
}

/// The forms of `mnemonic`, in the order in which to try them.
pub(crate) fn forms(mnemonic: &str) -> Option<&'static [Form]> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        table.integers();
        table.bits();
        table.memory();
        table.control();
        table.arithmetic();
        table.conversions();
        table.accumulators();
        table.matrix();
        table.random();
        table
    });
    TABLE.0.get(mnemonic).map(Vec::as_slice)
}

/// Whether the hardware has `mnemonic` although public sources leave its effect open.
pub(crate) fn is_unmodelled(mnemonic: &str) -> bool {
    const NAMES: &str = "movz strap ld64a32 ldb16b16 f16v2class f16v4class f32v2class f32v2aop \
        f16v4hihov4slic f32sisoslic f32sisov2slic f16v2tof8 f16v8tof8 f8v2tof16 f8v4tof16 \
        f8v4class f8v8hihov4amp f8v8hihov4slic";
    NAMES.split_whitespace().any(|name| name == mnemonic)
}

/// The index of the control register `$name`.
pub(crate) fn control_register(name: &str) -> Option<u32> {
    Some(match name {
        "PC" => csr::PC,
        "WSR" => csr::WSR,
        "VERTEX_BASE" => csr::VERTEX_BASE,
        "WORKER_BASE" => csr::WORKER_BASE,
        "REPEAT_COUNT" => csr::REPEAT_COUNT,
        "REPEAT_FIRST" => 5,
        "REPEAT_END" => 6,
        "FP_ICTL" => csr::FP_ICTL,
        "FP_INFMT" => 49,
        "FP_ISCL" => 51,
        "CR" => csr::CR,
        "CCCSLOAD" => csr::CCCSLOAD,
        "COUNT_L" => csr::COUNT_L,
        "COUNT_U" => csr::COUNT_U,
        "DBG_DATA" => csr::DBG_DATA,
        "DBG_BRK_ID" => 113,
        "CTXT_STS" => 114,
        "FP_STS" => upper_csr::FP_STS,
        "FP_CLR" => upper_csr::FP_CLR,
        "FP_CTL" => upper_csr::FP_CTL,
        "PRNG_0_0" => upper_csr::PRNG_FIRST,
        "PRNG_0_1" => upper_csr::PRNG_FIRST + 1,
        "PRNG_1_0" => upper_csr::PRNG_FIRST + 2,
        "PRNG_1_1" => upper_csr::PRNG_LAST,
        "PRNG_SEED" => upper_csr::PRNG_SEED,
        "TAS" => upper_csr::TAS,
        "FP_NFMT" => 9,
        "FP_SCL" => 10,
        _ => {
            let (unit, slot) = name.strip_prefix("CWEI_")?.split_once('_')?;
            let (unit, slot): (u32, u32) = (unit.parse().ok()?, slot.parse().ok()?);
            (unit < 16 && slot < 4).then(|| 4 * unit + slot)?
        }
    })
}

#[derive(Default)]
struct Table(HashMap<String, Vec<Form>>);

/// A prefix of mnemonics, its lanes, the class of its registers, and that of its broadcast.
type Shape = (&'static str, Lanes, &'static str, &'static str);

const F32: Shape = ("f32", Lanes::F32, "a", "");
const F32V2: Shape = ("f32v2", Lanes::F32x2, "aa", "|a:B");
const F32V4: Shape = ("f32v4", Lanes::F32x4, "aaaa", "");
const F16V2: Shape = ("f16v2", Lanes::F16x2, "a", "|a:H");
const F16V4: Shape = ("f16v4", Lanes::F16x4, "aa", "|a:H");
const F16V8: Shape = ("f16v8", Lanes::F16x8, "aaaa", "");

impl Table {
    fn main(&mut self, mnemonic: &str, code: Main, pattern: &str) {
        self.add(mnemonic, Code::Main(code), pattern);
    }

    fn aux(&mut self, mnemonic: &str, code: Aux, pattern: &str) {
        self.add(mnemonic, Code::Aux(code), pattern);
    }

    fn add(&mut self, mnemonic: &str, code: Code, pattern: &str) {
        let pattern = pattern.to_owned();
        let forms = self.0.entry(mnemonic.to_owned()).or_default();
        forms.push(Form { code, pattern });
    }

    fn integers(&mut self) {
        self.main("nop", Main::Nop, "");
        self.aux("fnop", Aux::Nop, "");
        for (mnemonic, code, immediate) in [
            ("add", Main::Add, "|i:x16"),
            ("mul", Main::Mul, "|i:s16"),
            ("min", Main::Min, "|i:x16"),
            ("max", Main::Max, "|i:x16"),
            ("cmpeq", Main::Equal, "|i:x16"),
            ("cmpne", Main::Unequal, ""),
            ("cmpslt", Main::Less, "|i:s16"),
            ("cmpult", Main::Below, "|i:z16"),
            ("shl", Main::ShiftLeft, "|i:z12"),
            ("shr", Main::ShiftRight, "|i:z12"),
            ("shrs", Main::ShiftSigned, "|i:z12"),
        ] {
            self.main(mnemonic, code, &format!("D:m a:m c:m{immediate}"));
        }
        for (suffix, immediate) in [("s", "i:s16"), ("z", "i:z16")] {
            for (name, code) in [
                ("add", Main::Add),
                ("min", Main::Min),
                ("max", Main::Max),
                ("cmpeq", Main::Equal),
            ] {
                let pattern = format!("D:m a:m {immediate}");
                self.main(&format!("{name}{suffix}"), code, &pattern);
            }
            let pattern = format!("D:m {immediate} a:m");
            self.main(&format!("sub{suffix}"), Main::Sub, &pattern);
        }
        self.main("sub", Main::Sub, "D:m c:m|i:x16 a:m");
        self.main("sub", Main::Add, "D:m a:m i:n16");
        self.main("setzi", Main::Add, "D:m i:z20");
        self.main("mov", Main::Bits(Bits::Or), "D:m a:m");
        self.main("zero", Main::Add, "D:m");
        self.main("atom", Main::Add, "D:m a:a");
        self.main("mov", Main::Add, "D:m a:a");
        self.main("abs", Main::Abs, "D:m a:m");
        self.main("clz", Main::LeadingZeros, "D:m a:m");
        self.main("cms", Main::LeadingSigns, "D:m a:m");
        self.main("popc", Main::CountOnes, "D:m a:m");
        self.main("movnz", Main::MoveIf, "D:m! a:m c:m");
        self.main("tapack", Main::Pack, "D:mm a:m b:m c:m");
    }

    fn bits(&mut self) {
        for (mnemonic, bits, last) in [
            ("and", Bits::And, "c:m|i:z12"),
            ("andc", Bits::AndNot, "c:m|i:z12"),
            ("or", Bits::Or, "c:m|i:t12"),
            ("xor", Bits::Xor, "c:m"),
            ("xnor", Bits::Xnor, "c:m"),
            ("roll16", Bits::Roll16, "c:m"),
            ("roll8l", Bits::Roll8Left, "c:m"),
            ("roll8r", Bits::Roll8Right, "c:m"),
            ("sort4x16lo", Bits::LowHalves, "c:m"),
            ("sort4x16hi", Bits::HighHalves, "c:m"),
            ("sort8x8lo", Bits::EvenBytes, "c:m"),
            ("sort8x8hi", Bits::OddBytes, "c:m"),
            ("shuf8x8lo", Bits::ZipLow, "c:m"),
            ("shuf8x8hi", Bits::ZipHigh, "c:m"),
            ("bitrev8", Bits::ReverseInBytes, ""),
            ("swap16", Bits::Swap16, ""),
            ("swap8", Bits::Swap8, ""),
            ("sort8", Bits::Sort8, ""),
        ] {
            self.main(mnemonic, Main::Bits(bits), &format!("D:m a:m {last}"));
        }
        for (mnemonic, bits, pattern) in [
            ("and", Bits::And, "D:a a:a b:a|i:t12"),
            ("andc", Bits::AndNot, "D:a a:a b:a|i:t12"),
            ("or", Bits::Or, "D:a a:a b:a|i:t12"),
            ("not", Bits::Xnor, "D:a a:a"),
            ("mov", Bits::Or, "D:a a:a"),
            ("setzi", Bits::Or, "D:a i:z20"),
            ("zero", Bits::Or, "D:a"),
            ("roll16", Bits::Roll16, "D:a a:a b:a"),
            ("swap16", Bits::Swap16, "D:a a:a"),
            ("sort4x16lo", Bits::LowHalves, "D:a a:a b:a"),
            ("sort4x16hi", Bits::HighHalves, "D:a a:a b:a"),
        ] {
            self.aux(mnemonic, Aux::Bits(bits), pattern);
        }
        for (mnemonic, code, sources) in [
            ("and64", Aux::Bits64(Bits::And), "a:aa b:aa"),
            ("andc64", Aux::Bits64(Bits::AndNot), "a:aa b:aa"),
            ("or64", Aux::Bits64(Bits::Or), "a:aa b:aa"),
            ("not64", Aux::Bits64(Bits::Xnor), "a:aa"),
            ("mov", Aux::Bits64(Bits::Or), "a:aa"),
            ("zero", Aux::Bits64(Bits::Or), ""),
            ("roll32", Aux::Roll32, "a:aa b:aa"),
            ("sort4x32lo", Aux::LowWords, "a:aa b:aa"),
            ("sort4x32hi", Aux::HighWords, "a:aa b:aa"),
        ] {
            self.aux(mnemonic, code, &format!("D:aa {sources}"));
        }
    }

    fn memory(&mut self) {
        for (mnemonic, width, to) in [
            ("ldz8", Width::Unsigned8, "D:m"),
            ("lds8", Width::Signed8, "D:m"),
            ("ldb8", Width::Broadcast8, "D:a"),
            ("ldz16", Width::Unsigned16, "D:m"),
            ("lds16", Width::Signed16, "D:m"),
            ("ldb16", Width::Broadcast16, "D:a"),
            ("ld32", Width::Word, "D:m|D:a"),
            ("ld64", Width::Pair, "D:aa"),
            ("ld128", Width::Quad, "D:aaaa"),
        ] {
            let plain = format!("{to} a:m ?b:m c:m|i:z12");
            let step = format!("{to} a:m b:m+= c:m|i:s8");
            self.main(mnemonic, Main::Load(width), &plain);
            self.main(&format!("{mnemonic}step"), Main::LoadStep(width), &step);
        }
        for (mnemonic, code, pattern) in [
            ("st32", Main::Store32, "e:a a:m ?b:m c:m|i:z12"),
            ("st32", Main::Store32, "e:m a:m ?b:m i:z12"),
            ("stm32", Main::Store32, "e:m a:m c:m"),
            ("st64", Main::Store64, "e:aa a:m ?b:m c:m|i:z12"),
            ("st32step", Main::Store32Step, "e:a a:m b:m+= c:m|i:s8"),
            ("st32step", Main::Store32Step, "e:m a:m b:m+= i:s8"),
            ("stm32step", Main::Store32Step, "e:m b:m+= c:m"),
            ("st64step", Main::Store64Step, "e:aa a:m b:m+= c:m|i:s8"),
        ] {
            self.main(mnemonic, code, pattern);
        }
        let two = Main::LoadTwoPace;
        for (mnemonic, code, data, selectors) in [
            ("ld2x64pace", two(Width::Pair), "D:aa E:aa", "z4"),
            ("ld64a32pace", two(Width::Word), "D:aa E:a", "z4"),
            ("ld64b16pace", two(Width::Broadcast16), "D:aa E:a", "z4"),
            ("ldst64pace", Main::LoadStorePace, "D:aa e:aa", "z4"),
            ("ld2xst64pace", Main::LoadTwoStorePace, "D:aaaa e:aa", "z6"),
            ("st64pace", Main::StorePace, "e:aa", "z4"),
        ] {
            self.main(mnemonic, code, &format!("{data} b:mm+= c:m i:{selectors}"));
        }
        for (mnemonic, code, to) in [
            ("ldd16b16", Main::LoadDelta(Width::Broadcast16), "a"),
            ("ldd16a32", Main::LoadDelta(Width::Word), "a"),
            ("ldd16a64", Main::LoadDelta(Width::Pair), "aa"),
            ("ldd16v2a32", Main::LoadDeltaPair, "a"),
        ] {
            self.main(mnemonic, code, &format!("D:{to} b:m++ a:m c:m@"));
        }
        self.main("ld64putcs", Main::LoadWeights(1), "i:z6");
        self.main("ld128putcs", Main::LoadWeights(2), "i:z6");
    }

    fn control(&mut self) {
        for (mnemonic, code, pattern) in [
            ("bri", Main::Jump, "i:pc"),
            ("br", Main::Jump, "c:m"),
            ("call", Main::Call, "D:m i:pc"),
            ("brz", Main::JumpIfZero, "a:m i:pc"),
            ("brnz", Main::JumpUnlessZero, "a:m i:pc"),
            ("brneg", Main::JumpIfNegative, "a:m i:pc"),
            ("brpos", Main::JumpUnlessNegative, "a:m i:pc"),
            ("brnzdec", Main::CountDown, "a:m! i:pc"),
            ("rpt", Main::Repeat, "c:m|i:z12 b:z8"),
            ("get", Main::Get, "D:m i:z8"),
            ("put", Main::Put, "i:z8 a:m"),
            ("exitz", Main::Exit(Status::Zero), "a:m"),
            ("exitnz", Main::Exit(Status::NotZero), "a:m"),
            ("exitneg", Main::Exit(Status::Negative), "a:m"),
            ("exitpos", Main::Exit(Status::NotNegative), "a:m"),
            ("trap", Main::Trap, "i:z4"),
            ("run", Main::Run, "a:m b:m i:z16"),
            ("runall", Main::RunAll, "a:m b:m i:z16"),
            ("sync", Main::Sync, "i:z4"),
        ] {
            self.main(mnemonic, code, pattern);
        }
        for prefix in ["u", ""] {
            self.aux(&format!("{prefix}get"), Aux::Get, "D:a i:z8");
            self.aux(&format!("{prefix}put"), Aux::Put, "i:z8 a:a");
        }
    }

    fn arithmetic(&mut self) {
        for (prefix, lanes, r, broadcast) in [F32, F32V2, F16V2, F16V4] {
            let binary = |operation| Aux::Binary(lanes, operation);
            let compare = |relation| Aux::Compare(lanes, relation);
            for (suffix, code, broadcast) in [
                ("add", binary(Binary::Add), broadcast),
                ("sub", binary(Binary::Sub), broadcast),
                ("mul", binary(Binary::Mul), broadcast),
                ("min", binary(Binary::Min), ""),
                ("max", binary(Binary::Max), ""),
                ("absadd", binary(Binary::AbsAdd), ""),
                ("absmax", binary(Binary::AbsMax), ""),
                ("cmpeq", compare(Compare::Eq), broadcast),
                ("cmpne", compare(Compare::Ne), broadcast),
                ("cmplt", compare(Compare::Lt), broadcast),
                ("cmple", compare(Compare::Le), broadcast),
                ("cmpgt", compare(Compare::Gt), broadcast),
                ("cmpge", compare(Compare::Ge), broadcast),
            ] {
                let pattern = format!("D:{r} a:{r}{broadcast} b:{r}");
                self.aux(&format!("{prefix}{suffix}"), code, &pattern);
            }
            let limits = if lanes.is_half() { "a" } else { "aa" };
            let pattern = format!("D:{r} a:{r} b:{limits}");
            self.aux(&format!("{prefix}clamp"), Aux::Clamp(lanes), &pattern);
        }
        for (prefix, lanes, ..) in [F32, F16V2] {
            for (suffix, function) in [
                ("exp", Unary::Exp),
                ("exp2", Unary::Exp2),
                ("ln", Unary::Ln),
                ("log2", Unary::Log2),
                ("sigm", Unary::Sigmoid),
                ("tanh", Unary::Tanh),
            ] {
                let code = Aux::Unary(lanes, function);
                self.aux(&format!("{prefix}{suffix}"), code, "D:a a:a");
            }
        }
        let unary = |function| Aux::Unary(Lanes::F32, function);
        for (mnemonic, code, pattern) in [
            ("f32div", Aux::Binary(F32.1, Binary::Div), "D:a a:a b:a"),
            ("f32sqrt", unary(Unary::Sqrt), "D:a a:a"),
            ("f32oox", unary(Unary::Reciprocal), "D:a a:a"),
            ("f32oorx", unary(Unary::ReciprocalSqrt), "D:a a:a"),
            ("f16v2sum", Aux::PairSums(Lanes::F16x2), "D:a a:a"),
            ("f16v4sum", Aux::PairSums(Lanes::F16x4), "D:aa a:aa"),
            ("f16v2maxc", Aux::PairMaxima(Lanes::F16x2), "D:a a:a"),
            ("f16v4maxc", Aux::PairMaxima(Lanes::F16x4), "D:a a:aa"),
        ] {
            self.aux(mnemonic, code, pattern);
        }
    }

    fn conversions(&mut self) {
        use Lanes::{F16, F16x2, F16x4, F32, F32x2, F32x4};
        for (mnemonic, code, pattern) in [
            ("f16tof32", Aux::Convert(F16, F32), "D:a a:a"),
            ("f16v2tof32", Aux::Convert(F16x2, F32x2), "D:aa a:a"),
            ("f32tof16", Aux::Convert(F32, F16), "D:a a:a"),
            ("f32v2tof16", Aux::Convert(F32x2, F16x2), "D:a a:aa"),
            ("f32v4tof16", Aux::Convert(F32x4, F16x4), "D:aa a:aaaa"),
            ("f32fromi32", Aux::FromSigned, "D:a a:a"),
            ("f32fromui32", Aux::FromUnsigned, "D:a a:a"),
            ("f32toi32", Aux::ToSigned, "D:a a:a"),
            ("f32toui32", Aux::ToUnsigned, "D:a a:a"),
            ("f32int", Aux::Round, "D:a a:a i:z3"),
            ("f32class", Aux::Class, "D:a a:a"),
        ] {
            self.aux(mnemonic, code, pattern);
        }
    }

    fn accumulators(&mut self) {
        for (prefix, lanes, r, _) in [F32V4, F16V4, F16V8] {
            for (suffix, term) in [
                ("acc", Term::Value),
                ("absacc", Term::Magnitude),
                ("sqacc", Term::Square),
            ] {
                if (lanes, term) != (Lanes::F16x4, Term::Square) {
                    let code = Aux::Accumulate(lanes, term);
                    self.aux(&format!("{prefix}{suffix}"), code, &format!("a:{r}"));
                }
            }
        }
        for (prefix, lanes, r, _) in [F32, F32V2, F16V2, F16V4] {
            let suffix = if lanes.is_half() { "cmac" } else { "mac" };
            let (code, pattern) = (Aux::MultiplyAccumulate(lanes), format!("a:{r} b:{r}"));
            self.aux(&format!("{prefix}{suffix}"), code, &pattern);
        }
        for (prefix, lanes, r, _) in [F32V2, F16V2] {
            let (code, pattern) = (Aux::ShiftAccumulators(lanes), format!("D:{r} b:{r} i:z2"));
            self.aux(&format!("{prefix}gina"), code, &pattern);
        }
        self.aux("f16v4gacc", Aux::ReadAccumulators, "D:aa");
        self.aux("f32v2axpy", Aux::Axpy, "D:aa a:aa b:aa");
        self.aux("f16v4mix", Aux::Mix, "D:aa a:aa b:aa");
    }

    fn matrix(&mut self) {
        use Lanes::{F16x2, F16x4, F32, F32x2};
        for (mnemonic, input, partials, output, sets) in [
            ("f32sisoamp", F32, F32x2, F32x2, 1),
            ("f32sisov2amp", F32, F32x2, F32x2, 2),
            ("f16v4sisoamp", F16x4, F32x2, F32x2, 1),
            ("f16v4sisov2amp", F16x4, F32x2, F32x2, 1),
            ("f16v4sihoamp", F16x4, F32x2, F16x2, 1),
            ("f16v4hihoamp", F16x4, F16x2, F16x2, 1),
            ("f16v4hihov4amp", F16x4, F16x4, F16x4, 2),
            ("f16v4sisoslic", F16x4, F32x2, F32x2, 1),
            ("f16v4sisov2slic", F16x4, F32x2, F32x2, 1),
            ("f16v4sihoslic", F16x4, F32x2, F16x2, 1),
            ("f16v4hihoslic", F16x4, F16x2, F16x2, 1),
        ] {
            let is_convolution = mnemonic.ends_with("slic");
            let shape = Matrix {
                input,
                partials,
                output,
                sets,
                is_convolution,
            };
            let class = |lanes| {
                if matches!(lanes, F32 | F16x2) {
                    "a"
                } else {
                    "aa"
                }
            };
            let [d, a, b] = [output, input, partials].map(class);
            self.aux(
                mnemonic,
                Aux::Matrix(shape),
                &format!("D:{d} a:{a} b:{b} i:z12"),
            );
        }
        self.aux("f16v4istacc", Aux::SortIn, "D:aa a:aa b:aa i:z1");
        self.aux("f16v4stacc", Aux::SortOut, "D:aa i:z1");
    }

    fn random(&mut self) {
        for (mnemonic, code, pattern) in [
            ("urand32", Aux::Random, "D:a"),
            ("urand64", Aux::Random, "D:aa"),
            ("f32v2grand", Aux::Gaussian(Lanes::F32x2), "D:aa"),
            ("f16v2grand", Aux::Gaussian(Lanes::F16x2), "D:a"),
            ("f32v2rmask", Aux::RandomMask(Lanes::F32x2), "D:aa a:aa b:a"),
            ("f16v4rmask", Aux::RandomMask(Lanes::F16x4), "D:aa a:aa b:a"),
        ] {
            self.aux(mnemonic, code, pattern);
        }
        for (prefix, lanes, r, _) in [F32, F32V2, F16V2, F16V4] {
            let (code, pattern) = (Aux::Symmetric(lanes), format!("D:{r} a:{r}"));
            self.aux(&format!("{prefix}sufromui"), code, &pattern);
        }
    }
}
