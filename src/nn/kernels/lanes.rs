use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

/// Defines a function whose body is compiled for each instruction set and chosen at run time. The
/// body sees the set's type as `S`, and its token under the name given as the first argument.
///
/// Whatever the body calls must be `#[inline(always)]`, or it is compiled for the baseline.
macro_rules! vectorised {
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident($simd:ident, $($argument:ident: $kind:ty),* $(,)?)
        $(-> $output:ty)? $body:block
    ) => {
        $(#[$attribute])*
        $visibility fn $name($($argument: $kind),*) $(-> $output)? {
            struct Call<Arguments>(Arguments);

            #[allow(unused_parens, reason = "the parentheses stand for no output")]
            impl pulp::WithSimd for Call<($($kind,)*)> {
                type Output = ($($output)?);

                #[inline(always)]
                fn with_simd<S: pulp::Simd>(self, $simd: S) -> Self::Output {
                    let ($($argument,)*) = self.0;
                    $body
                }
            }

            pulp::Arch::new().dispatch(Call(($($argument,)*)))
        }
    };
}
pub(crate) use vectorised;

/// One register of floats, with ordinary operators.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd>(pub S, pub S::f32s);

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn split(values: &[f32]) -> &[S::f32s] {
        S::as_simd_f32s(values).0
    }

    #[inline(always)]
    pub fn split_mut(values: &mut [f32]) -> &mut [S::f32s] {
        S::as_mut_simd_f32s(values).0
    }

    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    /// A constant in the same kind of register.
    #[inline(always)]
    pub fn of(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    /// `self * factor + term`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, term.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    #[inline(always)]
    pub fn relu(self) -> Self {
        Self(self.0, self.0.max_f32s(self.1, self.of(0.0).1))
    }

    /// `self` where `test` is above zero, and zero elsewhere.
    #[inline(always)]
    pub fn where_positive(self, test: Self) -> Self {
        let zero = self.of(0.0).1;
        let positive = self.0.greater_than_f32s(test.1, zero);
        Self(self.0, self.0.select_f32s(positive, self.1, zero))
    }

    /// The continued fraction for tanh, cut after ten terms. It is within 4e-6 everywhere.
    #[inline(always)]
    pub fn tanh(self) -> Self {
        const NUMERATOR: [f32; 5] = [55.0, 25_740.0, 2_837_835.0, 91_891_800.0, 654_729_075.0];
        const DENOMINATOR: [f32; 5] = [
            1_485.0,
            315_315.0,
            18_918_900.0,
            310_134_825.0,
            654_729_075.0,
        ];
        // Beyond this the fraction falls away from 1.
        const PEAK: f32 = 6.9;
        let simd = self.0;
        let capped = simd.min_f32s(self.1, self.of(PEAK).1);
        let x = Self(simd, simd.max_f32s(capped, self.of(-PEAK).1));
        let square = x * x;
        let mut above = self.of(NUMERATOR[0]);
        let mut below = square + self.of(DENOMINATOR[0]);
        for term in 1..5 {
            above = above.mul_add(square, self.of(NUMERATOR[term]));
            below = below.mul_add(square, self.of(DENOMINATOR[term]));
        }
        above * x / below
    }

    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        let half = self.of(0.5);
        (self * half).tanh().mul_add(half, half)
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, $operation:ident) => {
        impl<S: Simd> $name for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$operation(self.1, other.1))
            }
        }
    };
}
operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);
operator!(Div, div, div_f32s);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activations_match_the_standard_library() {
        let grid = (-3000..3000).map(|step| step as f32 / 100.0);
        for x in grid.chain([f32::MAX, f32::MIN]) {
            let lanes = Lanes::splat(pulp::Scalar::new(), x);
            assert!((lanes.tanh().1 - x.tanh()).abs() < 1e-5, "{x}");
            assert!(
                (lanes.sigmoid().1 - 1.0 / (1.0 + (-x).exp())).abs() < 1e-5,
                "{x}"
            );
        }
    }
}
