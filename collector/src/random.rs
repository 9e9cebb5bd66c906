//! Where remote keys, queue pair numbers and first sequence numbers come from.

use crate::CollectorError;

pub enum Random {
    /// Repeatable, for a collector that no socket leads to.
    Seeded(fastrand::Rng),
    /// The kernel's generator: knowing one number says nothing of the next.
    System,
}

impl Random {
    pub fn new(seed: Option<u64>) -> Self {
        seed.map_or(Self::System, |seed| Self::Seeded(fastrand::Rng::with_seed(seed)))
    }

    /// A number of `bits` bits, 1 to 64.
    pub fn draw(&mut self, bits: u32) -> Result<u64, CollectorError> {
        let number = match self {
            Self::Seeded(generator) => generator.u64(..),
            Self::System => getrandom::u64().map_err(CollectorError::Random)?,
        };
        Ok(number >> (u64::BITS - bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_seed_makes_numbers_repeat() {
        let first = |seed| {
            fastrand::seed(1);
            Random::new(seed).draw(64).unwrap()
        };
        assert_eq!(first(Some(7)), first(Some(7)));
        assert_ne!(first(None), first(None));
    }
}
