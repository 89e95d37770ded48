//! Which GPUs `CUDA_VISIBLE_DEVICES` leaves to us. When in doubt a card is hidden, since it may be someone else's.

/// What decides a GPU's number in CUDA.
pub struct Card {
    pub is_nvidia: bool,
    /// Its PCI device ID.
    pub model: u32,
    /// Such as `0000:01:00.0`, or empty if the driver does not say.
    pub bus: String,
}

/// The cards that the user chose.
pub struct Selection {
    indices: Vec<usize>,
    /// Whether cards are numbered by their bus alone. By default, CUDA numbers the fastest first.
    by_bus: bool,
}

impl Selection {
    /// From `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`. `None` hides every GPU.
    ///
    /// As in CUDA, the list ends before its first invalid entry. A UUID ends it too, since `wgpu` reports none.
    pub fn parse(visible: &str, order: Option<&str>) -> Option<Selection> {
        let mut indices = Vec::new();
        for entry in visible.split(',') {
            match entry.trim().parse() {
                Ok(index) if !indices.contains(&index) => indices.push(index),
                _ => break,
            }
        }
        if indices.is_empty() {
            return None;
        }
        Some(Selection { indices, by_bus: order == Some("PCI_BUS_ID") })
    }

    /// The positions in `cards` of those that stay: the chosen NVIDIA cards in order, then all of other vendors.
    pub fn apply(&self, cards: &[Card]) -> Vec<usize> {
        let (mut nvidia, others): (Vec<usize>, Vec<usize>) =
            (0..cards.len()).partition(|&at| cards[at].is_nvidia);
        nvidia.sort_by_key(|&at| &cards[at].bus);
        let is_numbering_known = nvidia.windows(2).all(|pair| {
            let first = &cards[pair[0]];
            let second = &cards[pair[1]];
            !first.bus.is_empty() && first.bus != second.bus && (self.by_bus || first.model == second.model)
        });
        let mut chosen: Vec<usize> =
            self.indices.iter().map_while(|&index| nvidia.get(index).copied()).collect();
        if !is_numbering_known && chosen.len() < nvidia.len() {
            chosen.clear();
        }
        chosen.extend(others);
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nvidia(model: u32, bus: &str) -> Card {
        Card { is_nvidia: true, model, bus: bus.into() }
    }

    fn visible(list: &str, order: Option<&str>, cards: &[Card]) -> Vec<usize> {
        Selection::parse(list, order).map_or(Vec::new(), |selection| selection.apply(cards))
    }

    #[test]
    fn a_list_chooses_and_orders_cards_until_its_first_invalid_entry() {
        let integrated = Card { is_nvidia: false, model: 9, bus: "0000:00:02.0".into() };
        let cards = [nvidia(1, "0000:0a:00.0"), nvidia(1, "0000:01:00.0"), integrated];
        let cases: [(&str, &[usize]); 11] = [
            ("", &[]),
            ("-1", &[]),
            ("-1,0", &[]),
            ("GPU-8932f937,0", &[]),
            ("0", &[1, 2]),
            ("1, 0", &[0, 1, 2]),
            ("0,0,1", &[1, 2]),
            ("1,-1,0", &[0, 2]),
            ("1,MIG-41b3359c", &[0, 2]),
            ("0,7,1", &[1, 2]),
            ("7", &[2]),
        ];
        for (list, expected) in cases {
            assert_eq!(visible(list, None, &cards), expected, "{list:?}");
        }
    }

    #[test]
    fn a_card_whose_number_is_unknown_stays_only_if_all_are_chosen() {
        let unlike = [nvidia(1, "0000:01:00.0"), nvidia(2, "0000:02:00.0")];
        assert_eq!(visible("1", None, &unlike), [0; 0]);
        assert_eq!(visible("1", Some("PCI_BUS_ID"), &unlike), [1]);
        assert_eq!(visible("0,1", None, &unlike), [0, 1]);
        assert_eq!(visible("0", Some("PCI_BUS_ID"), &[nvidia(1, ""), nvidia(1, "")]), [0; 0]);
        assert_eq!(visible("0", None, &[nvidia(1, "")]), [0]);
    }
}
