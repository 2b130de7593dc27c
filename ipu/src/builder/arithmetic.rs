//! Operators and conversions.

use core::ops;

use super::body::{ANY_16, Immediates, NO_IMMEDIATE, SIGNED_16, Source, UNSIGNED_12, UNSIGNED_16};
use super::types::{F16x2, F32x2, Integer, Ptr, Type};
use super::value::{Input, Value};
use crate::compile::ir::{Access, Class, Kind, Operand, Unit, View};

impl<'f, T: Type> Value<'f, T> {
    fn operand(self) -> Operand {
        self.body.read(T::CLASS, self.source)
    }

    fn integer<U>(self, name: &'static str, right: Source, range: &Immediates) -> Value<'f, U> {
        self.beside(self.body.integer(name, self.source, right, range))
    }

    fn float<U: Type>(self, name: &'static str, right: Source) -> Value<'f, U> {
        let sources = [self.operand(), self.body.read(T::CLASS, right)];
        self.beside(self.body.compute(name, U::CLASS, sources))
    }

    fn convert<U: Type>(self, name: &'static str) -> Value<'f, U> {
        self.beside(self.body.compute(name, U::CLASS, [self.operand()]))
    }
}

macro_rules! operators {
    ($($type:ty: $trait:ident $method:ident $how:ident($name:expr $(, $range:expr)?);)*) => {$(
        impl<'f, R: Input<'f, $type>> ops::$trait<R> for Value<'f, $type> {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                self.$how($name, right.source() $(, &$range)?)
            }
        }
    )*};
}

macro_rules! integer_operators {
    ($($type:ty: $shift_right:literal),*) => {$(
        operators! {
            $type: Add add integer("add", ANY_16);
            $type: Mul mul integer("mul", SIGNED_16);
            $type: BitAnd bitand integer("and", UNSIGNED_12);
            $type: BitOr bitor integer("or", UNSIGNED_12);
            $type: BitXor bitxor integer("xor", NO_IMMEDIATE);
            $type: Shl shl shift("shl");
            $type: Shr shr shift($shift_right);
            $type: Sub sub subtract("sub");
        }
    )*};
}
integer_operators!(u32: "shr", i32: "shrs");

operators! {
    bool: BitAnd bitand integer("and", UNSIGNED_12);
    bool: BitOr bitor integer("or", UNSIGNED_12);
    f32: Add add float("f32add");
    f32: Sub sub float("f32sub");
    f32: Mul mul float("f32mul");
    f32: Div div float("f32div");
    F32x2: Add add float("f32v2add");
    F32x2: Sub sub float("f32v2sub");
    F32x2: Mul mul float("f32v2mul");
}

impl ops::Not for Value<'_, bool> {
    type Output = Self;

    fn not(self) -> Self {
        self.integer("cmpeq", Source::Constant(0), &ANY_16)
    }
}

impl<'f, T: Integer> Value<'f, T> {
    fn subtract(self, name: &'static str, right: Source) -> Self {
        match right {
            Source::Constant(bits) => {
                self.integer("add", Source::Constant(bits.wrapping_neg()), &ANY_16)
            }
            Source::Reg(_) => self.integer(name, right, &NO_IMMEDIATE),
        }
    }

    fn shift(self, name: &'static str, places: Source) -> Self {
        if let Source::Constant(32..) = places {
            self.body
                .refuse("it shifts by a constant that is not from 0 to 31");
        }
        self.integer(name, places, &UNSIGNED_12)
    }

    /// `self == other`
    pub fn eq(self, other: impl Input<'f, T>) -> Value<'f, bool> {
        self.integer("cmpeq", other.source(), &ANY_16)
    }

    /// `self != other`
    pub fn ne(self, other: impl Input<'f, T>) -> Value<'f, bool> {
        self.integer("cmpne", other.source(), &NO_IMMEDIATE)
    }

    /// `self < other`
    pub fn lt(self, other: impl Input<'f, T>) -> Value<'f, bool> {
        match T::IS_SIGNED {
            true => self.integer("cmpslt", other.source(), &SIGNED_16),
            false => self.integer("cmpult", other.source(), &UNSIGNED_16),
        }
    }

    /// `self > other`
    pub fn gt(self, other: impl Input<'f, T>) -> Value<'f, bool> {
        self.beside::<T>(other.source()).lt(self)
    }

    /// `self <= other`
    pub fn le(self, other: impl Input<'f, T>) -> Value<'f, bool> {
        !self.gt(other)
    }

    /// `self >= other`
    pub fn ge(self, other: impl Input<'f, T>) -> Value<'f, bool> {
        !self.lt(other)
    }

    /// The same bits as another integer type.
    pub fn cast<U: Integer>(self) -> Value<'f, U> {
        self.beside(self.source)
    }
}

impl<'f> Value<'f, i32> {
    /// The lesser of the two.
    pub fn min(self, other: impl Input<'f, i32>) -> Self {
        self.integer("min", other.source(), &ANY_16)
    }

    /// The greater of the two.
    pub fn max(self, other: impl Input<'f, i32>) -> Self {
        self.integer("max", other.source(), &ANY_16)
    }
}

impl<'f> Value<'f, bool> {
    /// 1 or 0.
    pub fn to_u32(self) -> Value<'f, u32> {
        self.beside(self.source)
    }
}

impl<'f> Value<'f, f32> {
    fn compare(self, name: &'static str, other: Source) -> Value<'f, bool> {
        // The comparison sets every bit.
        self.float::<f32>(name, other).to_bits().ne(0)
    }

    /// `self == other`
    pub fn eq(self, other: impl Input<'f, f32>) -> Value<'f, bool> {
        self.compare("f32cmpeq", other.source())
    }

    /// `self < other`
    pub fn lt(self, other: impl Input<'f, f32>) -> Value<'f, bool> {
        self.compare("f32cmplt", other.source())
    }

    /// `self > other`
    pub fn gt(self, other: impl Input<'f, f32>) -> Value<'f, bool> {
        self.beside::<f32>(other.source()).lt(self)
    }

    /// The bits, as an integer.
    pub fn to_bits(self) -> Value<'f, u32> {
        self.beside(self.body.to_main(self.source))
    }

    /// `self` in the first lane and `second` in the other.
    pub fn pair(self, second: impl Input<'f, f32>) -> Value<'f, F32x2> {
        let lanes = [
            (self.operand(), Access::Write),
            (self.body.read(Class::Aux, second.source()), Access::Update),
        ];
        let pair = self.body.reg(Class::Pair);
        for (lane, (value, access)) in (0..).zip(lanes) {
            let operands = [Operand::Reg(pair, access, View::Lane(lane)), value];
            self.body.emit("mov", Kind::Pure(Unit::Aux), operands);
        }
        self.beside(Source::Reg(pair))
    }
}

impl<'f> Value<'f, F32x2> {
    /// The two lanes.
    pub fn lanes(self) -> [Value<'f, f32>; 2] {
        let pair = self.body.in_register(Class::Pair, self.source);
        [0, 1].map(|lane| {
            let lane = Operand::Reg(pair, Access::Read, View::Lane(lane));
            self.beside(self.body.compute("mov", Class::Aux, [lane]))
        })
    }

    /// Multiplies both lanes by `factor`.
    pub fn scale(self, factor: impl Input<'f, f32>) -> Self {
        let factor = self.body.in_register(Class::Aux, factor.source());
        let sources = [
            Operand::Reg(factor, Access::Read, View::Broadcast),
            self.operand(),
        ];
        self.beside(self.body.compute("f32v2mul", Class::Pair, sources))
    }

    /// Divides both lanes by `divisor`. Each division takes three slots.
    pub fn divide(self, divisor: impl Input<'f, f32>) -> Self {
        let divisor = self.body.read(Class::Aux, divisor.source());
        let pair = self.body.copy(Class::Pair, self.source);
        for lane in [0, 1].map(View::Lane) {
            let [to, from] =
                [Access::Update, Access::Read].map(|how| Operand::Reg(pair, how, lane));
            self.body
                .emit("f32div", Kind::Pure(Unit::Aux), [to, from, divisor.clone()]);
        }
        self.beside(Source::Reg(pair))
    }

    /// In each lane, `if other > self { other } else { self }`, with NaNs and signed zeros
    /// treated just so.
    pub fn max(self, other: impl Input<'f, F32x2>) -> Self {
        let other = self.beside::<F32x2>(other.source());
        let is_greater: Self = other.float("f32v2cmpgt", self.source);
        let taken: Self = other.float("and64", is_greater.source);
        let kept: Self = self.float("andc64", is_greater.source);
        kept.float("or64", taken.source)
    }
}

impl<'f> Value<'f, F16x2> {
    /// Both values, exactly.
    pub fn widen(self) -> Value<'f, F32x2> {
        self.convert("f16v2tof32")
    }
}

impl<'f, T: 'static> Value<'f, Ptr<T>> {
    /// The same address, as that of a `U`.
    pub fn cast<U>(self) -> Value<'f, Ptr<U>> {
        self.beside(self.source)
    }
}

impl<'f, T: Type> Value<'f, Ptr<T>> {
    /// The address `count` elements further on.
    pub fn offset(self, count: impl Input<'f, u32>) -> Self {
        let bytes = match count.source() {
            Source::Constant(count) => Source::Constant(count.wrapping_mul(T::CLASS.bytes())),
            count => (self.beside::<u32>(count) << T::CLASS.bytes().ilog2()).source,
        };
        self.integer("add", bytes, &ANY_16)
    }
}
