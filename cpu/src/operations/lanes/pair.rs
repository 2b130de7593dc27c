//! Two vectors that act as one of twice the width.

use super::Lanes;

#[derive(Clone, Copy, Default)]
pub(in crate::operations) struct Pair<L>(pub(super) L);

/// Methods that do the same to each half.
macro_rules! by_halves {
    ($(fn $name:ident($($argument:ident: $type:ident),+) -> $result:ident;)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self::$type),+) -> Self::$result {
            [self.0.$name($($argument[0]),+), self.0.$name($($argument[1]),+)]
        }
    )+};
}

impl<L: Lanes> Lanes for Pair<L> {
    const WIDTH: usize = 2 * L::WIDTH;
    const TILE_ROWS: usize = L::TILE_ROWS;
    type Vector = [L::Vector; 2];
    type Mask = [L::Mask; 2];

    by_halves! {
        fn add(a: Vector, b: Vector) -> Vector;
        fn sub(a: Vector, b: Vector) -> Vector;
        fn mul(a: Vector, b: Vector) -> Vector;
        fn div(a: Vector, b: Vector) -> Vector;
        fn mul_add(a: Vector, b: Vector, c: Vector) -> Vector;
        fn sqrt(value: Vector) -> Vector;
        fn abs(value: Vector) -> Vector;
        fn less(a: Vector, b: Vector) -> Mask;
        fn less_or_equal(a: Vector, b: Vector) -> Mask;
        fn and(a: Mask, b: Mask) -> Mask;
        fn select(mask: Mask, set: Vector, clear: Vector) -> Vector;
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        [self.0.splat(value); 2]
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Vector {
        [self.0.load(from), self.0.load(&from[L::WIDTH..])]
    }

    #[inline(always)]
    fn load_padded(self, from: &[f32]) -> Self::Vector {
        match from.split_at_checked(L::WIDTH) {
            Some((low, high)) => [self.0.load(low), self.0.load_padded(high)],
            None => [self.0.load_padded(from), self.0.splat(0.0)],
        }
    }

    #[inline(always)]
    fn gather(self, table: &[f32], indices: &[u32]) -> Self::Vector {
        let (low, high) = indices.split_at(L::WIDTH);
        [self.0.gather(table, low), self.0.gather(table, high)]
    }

    #[inline(always)]
    fn store(self, [low, high]: Self::Vector, to: &mut [f32]) {
        self.0.store(low, to);
        self.0.store(high, &mut to[L::WIDTH..]);
    }

    #[inline(always)]
    fn sum(self, [low, high]: Self::Vector) -> f32 {
        self.0.sum(self.0.add(low, high))
    }

    #[inline(always)]
    fn bits(self, [low, high]: Self::Mask) -> u32 {
        self.0.bits(low) | self.0.bits(high) << L::WIDTH
    }

    #[inline(always)]
    fn signs(self, [low, high]: Self::Vector) -> u32 {
        self.0.signs(low) | self.0.signs(high) << L::WIDTH
    }
}
