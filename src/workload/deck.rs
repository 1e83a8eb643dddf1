//! Drawing without replacement.

/// Deals every card once, in random order, before it deals any again. A long run of draws therefore
/// has the cards' own proportions, without the noise of independent draws.
#[derive(Clone, Debug)]
pub struct Deck<T> {
    cards: Vec<T>,
    dealt: usize,
}

impl<T> Deck<T> {
    pub fn new(cards: Vec<T>) -> Self {
        Self { cards, dealt: 0 }
    }

    /// `None` if the deck is empty.
    pub fn draw(&mut self, rng: &mut fastrand::Rng) -> Option<&T> {
        let next = self.dealt.checked_rem(self.cards.len())?;
        let pick = rng.usize(next..self.cards.len());
        self.cards.swap(next, pick);
        self.dealt = next + 1;
        Some(&self.cards[next])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_round_deals_every_card_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut deck = Deck::new((0..20).collect());
        for _ in 0..3 {
            let mut round: Vec<u8> = (0..20).map(|_| *deck.draw(&mut rng).unwrap()).collect();
            assert!(!round.is_sorted());
            round.sort_unstable();
            assert_eq!(round, (0..20).collect::<Vec<_>>());
        }
        assert_eq!(Deck::<u8>::new(Vec::new()).draw(&mut rng), None);
    }
}
