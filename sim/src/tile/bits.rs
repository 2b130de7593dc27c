//! The logic and the permutations that both pipelines have.

use crate::isa::Bits;

#[inline(always)]
pub(super) fn apply(operation: Bits, a: u32, b: u32) -> u32 {
    let ([a0, a1, a2, a3], [b0, b1, b2, b3]) = (a.to_le_bytes(), b.to_le_bytes());
    let bytes = u32::from_le_bytes;
    match operation {
        Bits::And => a & b,
        Bits::AndNot => a & !b,
        Bits::Or => a | b,
        Bits::Xor => a ^ b,
        Bits::Xnor => !(a ^ b),
        Bits::ReverseInBytes => a.reverse_bits().swap_bytes(),
        Bits::Roll16 => bytes([a2, a3, b0, b1]),
        Bits::Roll8Left => bytes([a3, b0, b1, b2]),
        Bits::Roll8Right => bytes([a1, a2, a3, b0]),
        Bits::Swap16 => bytes([a2, a3, a0, a1]),
        Bits::Swap8 => bytes([a1, a0, a3, a2]),
        Bits::Sort8 => bytes([a0, a2, a1, a3]),
        Bits::LowHalves => bytes([a0, a1, b0, b1]),
        Bits::HighHalves => bytes([a2, a3, b2, b3]),
        Bits::EvenBytes => bytes([a0, a2, b0, b2]),
        Bits::OddBytes => bytes([a1, a3, b1, b3]),
        Bits::ZipLow => bytes([a0, b0, a1, b1]),
        Bits::ZipHigh => bytes([a2, b2, a3, b3]),
    }
}
