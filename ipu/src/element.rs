//! What a tensor can hold.

/// The bits of an IEEE half-precision number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct F16(pub u16);

/// The type of a tensor's elements: `u32`, `i32`, `f32` or [`F16`].
pub trait Element: sealed::Element {}

pub(crate) use self::sealed::DataType;

pub(crate) mod sealed {
    /// An element type, at run time. The Poplar shim knows these by number.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum DataType {
        U32 = 0,
        I32 = 1,
        F32 = 2,
        F16 = 3,
    }

    pub trait Element: Copy + Default + 'static {
        const TYPE: DataType;
        /// `bytes` is little-endian and has the size of one element.
        fn from_bytes(bytes: &[u8]) -> Self;
        fn to_bytes(self) -> impl IntoIterator<Item = u8>;
    }
}

impl DataType {
    #[cfg(feature = "std")]
    pub(crate) fn bytes(self) -> usize {
        if self == Self::F16 { 2 } else { 4 }
    }

    /// Its name in Poplar's C++.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::U32 => "unsigned",
            Self::I32 => "int",
            Self::F32 => "float",
            Self::F16 => "half",
        }
    }
}

macro_rules! elements {
    ($($type:ty: $variant:ident),*) => {$(
        impl Element for $type {}

        impl sealed::Element for $type {
            const TYPE: DataType = DataType::$variant;

            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(core::array::from_fn(|at| bytes[at]))
            }

            fn to_bytes(self) -> impl IntoIterator<Item = u8> {
                self.to_le_bytes()
            }
        }
    )*};
}
elements!(u32: U32, i32: I32, f32: F32, F16: F16);

impl F16 {
    fn from_le_bytes(bytes: [u8; 2]) -> Self {
        Self(u16::from_le_bytes(bytes))
    }

    fn to_le_bytes(self) -> [u8; 2] {
        self.0.to_le_bytes()
    }
}
