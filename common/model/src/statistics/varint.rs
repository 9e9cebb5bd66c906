//! Numbers in as few bytes as they need: seven bits to a byte, lowest first.

pub fn put(out: &mut Vec<u8>, value: impl Into<u128>) {
    let mut value = value.into();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// `None` if the bytes end early, or the number is too large for `T`.
pub fn take<T: TryFrom<u128>>(bytes: &mut &[u8]) -> Option<T> {
    let mut value = 0;
    for shift in (0..u128::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.try_into().ok();
        }
    }
    None
}
