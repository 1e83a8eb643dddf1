//! Tests on up to 64 bytes at once, with one bit of answer for each byte.
//!
//! Fields and path segments are too short for `memchr`, whose call and whose branches on length cost
//! more than the search. This asks only for what every CPU of an architecture has, so it can be
//! inlined anywhere, and within [`widest`] the compiler joins its lanes.

/// Runs the job, and all that is inlined into it, with AVX2 and BMI2 if this CPU has them.
#[inline(always)]
pub fn widest<T>(job: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return simd.vectorize(job);
    }
    job()
}

/// 16, 32 or 64 bytes, in lanes of 16.
#[derive(Clone, Copy, Debug)]
pub struct ByteBlock<const LANES: usize>([[u8; 16]; LANES]);

impl<const LANES: usize> ByteBlock<LANES> {
    pub const BYTES: usize = 16 * LANES;

    /// The start of the text, filled up with zeros. It is quick if the text is long enough.
    #[inline(always)]
    pub fn load(text: &[u8]) -> Self {
        let padded;
        Self(*match text.as_chunks().0.first_chunk() {
            Some(lanes) => lanes,
            None => {
                padded = Self::pad(text);
                &padded
            }
        })
    }

    #[cold]
    #[inline(never)]
    fn pad(text: &[u8]) -> [[u8; 16]; LANES] {
        let mut lanes = [[0; 16]; LANES];
        lanes.as_flattened_mut()[..text.len()].copy_from_slice(text);
        lanes
    }

    #[inline(always)]
    pub fn equal(&self, byte: u8) -> u64 {
        self.same(&Self([[byte; 16]; LANES]))
    }

    /// Marks the bytes that are the same in both.
    #[inline(always)]
    pub fn same(&self, other: &Self) -> u64 {
        Self::gather(
            #[inline(always)]
            |index| lane::same(self.0[index], other.0[index]),
        )
    }

    /// Both ends are included.
    #[inline(always)]
    pub fn within(&self, low: u8, high: u8) -> u64 {
        Self::gather(
            #[inline(always)]
            |index| lane::within(self.0[index], low, high),
        )
    }

    #[inline(always)]
    fn gather(lane: impl Fn(usize) -> u16) -> u64 {
        const { assert!(matches!(LANES, 1 | 2 | 4)) };
        match LANES {
            1 => lane(0).into(),
            2 => join(lane(0), lane(1)).into(),
            _ => u64::from(join(lane(0), lane(1))) | u64::from(join(lane(2), lane(3))) << 32,
        }
    }

    /// The first `length` bytes, of at most 16, as a number.
    #[inline(always)]
    pub fn word(&self, length: usize) -> u128 {
        const MASKS: [u128; 17] = {
            let (mut masks, mut length) = ([u128::MAX; 17], 0);
            while length < 16 {
                masks[length] = (1 << (8 * length)) - 1;
                length += 1;
            }
            masks
        };
        u128::from_le_bytes(self.0[0]) & MASKS[length.min(16)]
    }
}

/// The compiler takes two lanes that are joined so for one AVX2 register.
#[inline(always)]
fn join(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

/// The bits of a block's first `length` bytes.
#[inline(always)]
pub fn first_bits(length: usize) -> u64 {
    if length < 64 { (1 << length) - 1 } else { !0 }
}

/// A text with the bytes that happen to follow it, so that whole blocks can be loaded near its end.
#[derive(Clone, Copy, Debug)]
pub struct Padded<'a> {
    bytes: &'a [u8],
    length: usize,
}

impl<'a> Padded<'a> {
    #[inline(always)]
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            bytes: text,
            length: text.len(),
        }
    }

    /// The padding comes from `whole`, if `text` lies in it.
    #[inline(always)]
    pub fn within(text: &'a [u8], whole: &'a [u8]) -> Self {
        let start = (text.as_ptr().addr()).wrapping_sub(whole.as_ptr().addr());
        let bytes = whole.get(start..).filter(|bytes| bytes.len() >= text.len());
        Self {
            bytes: bytes.unwrap_or(text),
            length: text.len(),
        }
    }

    #[inline(always)]
    pub fn text(self) -> &'a [u8] {
        &self.bytes[..self.length]
    }

    #[inline(always)]
    pub fn with_padding(self) -> &'a [u8] {
        self.bytes
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// All after the first `count` bytes, if there are so many.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.length);
        Self {
            bytes: &self.bytes[count..],
            length: self.length - count,
        }
    }

    #[inline(always)]
    pub fn take(self, count: usize) -> Self {
        Self {
            bytes: self.bytes,
            length: count.min(self.length),
        }
    }

    /// The part from `start` to `end`, which must lie in the text.
    #[inline(always)]
    pub fn between(self, start: usize, end: usize) -> Self {
        Self {
            bytes: &self.bytes[start..],
            length: end - start,
        }
    }

    /// It may reach beyond the text.
    #[inline(always)]
    pub fn block<const LANES: usize>(self) -> ByteBlock<LANES> {
        ByteBlock::load(self.bytes)
    }

    /// The place of the first byte that the test marks, or else the text's length.
    #[inline(always)]
    pub fn find<const LANES: usize>(self, test: impl Fn(ByteBlock<LANES>) -> u64) -> usize {
        let mut start = 0;
        loop {
            let bits = test(ByteBlock::load(&self.bytes[start..]));
            if bits != 0 {
                return self.length.min(start + bits.trailing_zeros() as usize);
            }
            start += ByteBlock::<LANES>::BYTES;
            if start >= self.length {
                return self.length;
            }
        }
    }

    /// Each place of the byte, and then the text's length.
    #[inline(always)]
    pub fn ends(self, byte: u8) -> Ends<'a> {
        Ends {
            text: self,
            byte,
            start: 0,
            bits: self.end_bits(byte),
        }
    }

    #[inline(always)]
    fn end_bits(self, byte: u8) -> u64 {
        let bits = self.block::<4>().equal(byte);
        match self.length {
            64.. => bits,
            length => bits & ((1 << length) - 1) | 1 << length,
        }
    }
}

/// Unlike repeated searches, it finds each place without waiting for the one before.
pub struct Ends<'a> {
    text: Padded<'a>,
    byte: u8,
    /// Where the block that `bits` describes starts.
    start: usize,
    bits: u64,
}

impl Iterator for Ends<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.start += 64;
            if self.start > self.text.length {
                return None;
            }
            self.bits = self.text.skip(self.start).end_bits(self.byte);
        }
        let end = self.start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(end)
    }
}

#[cfg(target_arch = "x86_64")]
mod lane {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_min_epu8, _mm_movemask_epi8, _mm_set1_epi8, _mm_sub_epi8,
    };

    #[inline(always)]
    pub fn same(a: [u8; 16], b: [u8; 16]) -> u16 {
        // SAFETY: every x86-64 CPU has SSE2, and no memory is touched.
        unsafe {
            let same = _mm_cmpeq_epi8(bytemuck::cast(a), bytemuck::cast(b));
            _mm_movemask_epi8(same) as u16
        }
    }

    #[inline(always)]
    pub fn within(lane: [u8; 16], low: u8, high: u8) -> u16 {
        // SAFETY: as above.
        unsafe {
            let above = _mm_sub_epi8(bytemuck::cast(lane), _mm_set1_epi8(low as i8));
            let clipped = _mm_min_epu8(above, _mm_set1_epi8((high - low) as i8));
            _mm_movemask_epi8(_mm_cmpeq_epi8(above, clipped)) as u16
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
use portable as lane;

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable {
    #[inline(always)]
    pub fn same(a: [u8; 16], b: [u8; 16]) -> u16 {
        within(std::array::from_fn(|at| a[at] ^ b[at]), 0, 0)
    }

    /// The compiler vectorises the comparison, and a multiplication gathers each half's bits.
    #[inline(always)]
    pub fn within(lane: [u8; 16], low: u8, high: u8) -> u16 {
        let flags = lane.map(|byte| u8::from(byte.wrapping_sub(low) <= high - low));
        let flags = u128::from_le_bytes(flags);
        let gather = |half: u64| (half.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u16;
        gather(flags as u64) | gather((flags >> 64) as u64) << 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_implementation_agrees_with_a_plain_loop() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: [u8; 16] = std::array::from_fn(|_| rng.u8(..));
            let low = bytes[rng.usize(..16)];
            let high = rng.u8(low..);
            let bits = |high| -> u16 {
                (0..16)
                    .map(|at| u16::from((low..=high).contains(&bytes[at])) << at)
                    .sum()
            };
            assert_eq!(lane::within(bytes, low, high), bits(high));
            assert_eq!(portable::within(bytes, low, high), bits(high));
            assert_eq!(lane::same(bytes, [low; 16]), bits(low));
            assert_eq!(portable::same(bytes, [low; 16]), bits(low));
        }
    }

    #[test]
    fn a_search_never_reports_the_padding() {
        let mut whole = [b'a'; 200];
        whole[150] = b'/';
        for length in 0..=whole.len() {
            let text = Padded::within(&whole[..length], &whole);
            assert_eq!(text.find::<4>(|block| block.equal(b'/')), length.min(150));
            assert_eq!(text.find::<1>(|block| block.equal(b'?')), length);
            let slash = (length > 150).then_some(150);
            assert!(text.ends(b'/').eq(slash.into_iter().chain([length])));
        }
    }
}
