//! Checked reads from the front of a slice. `None` means that the bytes ran out.

/// Masks by the number of bytes that they keep.
const LOW_BYTES: [u64; 16] = {
    let (mut masks, mut bytes) = ([u64::MAX; 16], 0);
    while bytes < 8 {
        masks[bytes] = (1 << (8 * bytes)) - 1;
        bytes += 1;
    }
    masks
};

#[cold]
fn short_word(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (head, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(head)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    #[inline(always)]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline(always)]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline(always)]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline(always)]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A little-endian number of 0 to 8 bytes.
    #[inline(always)]
    pub fn little(&mut self, width: usize) -> Option<u64> {
        self.masked(width, LOW_BYTES[width & 15])
    }

    /// The bits of `mask` in a little-endian number of 0 to 8 bytes, beyond which it has none.
    #[inline(always)]
    pub fn masked(&mut self, width: usize, mask: u64) -> Option<u64> {
        // One wide load and a mask beat a loop, wherever eight bytes remain.
        let word = match self.0.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => short_word(self.0),
        };
        self.take(width)?;
        Some(word & mask)
    }

    /// A big-endian number of 0 to 8 bytes.
    #[inline(always)]
    pub fn big(&mut self, width: usize) -> Option<u64> {
        let swapped = self.little(width)?.swap_bytes();
        Some(swapped.wrapping_shr(64u32.wrapping_sub(8 * width as u32)))
    }

    /// The client protocol's length-encoded integer.
    #[inline(always)]
    pub fn packed(&mut self) -> Option<u64> {
        match self.u8()? {
            small @ 0..=250 => Some(small.into()),
            marker => {
                // By value, so that the cursor can stay in registers.
                let number;
                (number, *self) = self.long_packed(marker)?;
                Some(number)
            }
        }
    }

    #[cold]
    fn long_packed(mut self, marker: u8) -> Option<(u64, Self)> {
        let number = match marker {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.u64()?,
            _ => return None,
        };
        Some((number, self))
    }

    #[inline(always)]
    pub fn packed_usize(&mut self) -> Option<usize> {
        self.packed()?.try_into().ok()
    }

    #[inline]
    pub fn packed_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.packed_usize()?;
        self.take(length)
    }

    /// Bytes that follow their little-endian length of 1 to 4 bytes.
    #[inline(always)]
    pub fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.little(width)?;
        self.take(length as usize)
    }

    /// The integer of MySQL's serialization library: its trailing one-bits count the extra bytes.
    pub fn varint(&mut self) -> Option<u64> {
        let width = self.0.first()?.trailing_ones() as usize + 1;
        if width == 9 {
            self.u8()?;
            return self.u64();
        }
        Some(self.little(width)? >> width)
    }
}

/// Bit `index` of a bitmap that starts at the lowest bit; false beyond its end.
#[inline(always)]
pub(crate) fn bit(bitmap: &[u8], index: usize) -> bool {
    let byte = bitmap.get(index / 8);
    byte.is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}
