//! Standing credit: how many deliveries a consumer allows, counted as an AMQP 1.0 link counts.
//!
//! Counts wrap around, and a grant says what the consumer had seen when it made it, so one that
//! crosses deliveries on their way grants no more than was meant.

#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub delivery_count: u32,
    /// `None` leaves it as it is.
    pub credit: Option<u32>,
    /// Give up what cannot be used at once, and report.
    pub drain: bool,
    /// Report.
    pub echo: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CreditState {
    /// Deliveries, and credit that was given up.
    pub delivery_count: u32,
    pub credit: u32,
    /// In a report, how many messages are ready.
    pub available: u64,
    /// Whether a drain is under way; in a report, whether it has just ended.
    pub drain: bool,
}

impl CreditState {
    pub fn grant(&mut self, grant: Grant) {
        let unseen = self.delivery_count.wrapping_sub(grant.delivery_count);
        self.credit = grant.credit.map_or(self.credit, |credit| credit.saturating_sub(unseen));
        self.drain = grant.drain;
    }

    pub fn spend(&mut self, count: u32) {
        self.credit -= count;
        self.delivery_count = self.delivery_count.wrapping_add(count);
    }

    /// Ends a drain if the credit is used up, or if no message could use it.
    pub fn report(&mut self, available: u64, is_dry: bool) -> Self {
        let drain = self.drain && (is_dry || self.credit == 0);
        if drain {
            self.spend(self.credit);
            self.drain = false;
        }
        Self { available, drain, ..*self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_allows_for_deliveries_on_their_way_across_the_wrap() {
        for (seen, asked, left) in [(1, 5, 5), (u32::MAX, 5, 3), (u32::MAX - 9, 5, 0)] {
            let mut state = CreditState { delivery_count: 1, ..CreditState::default() };
            state.grant(Grant {
                delivery_count: seen,
                credit: Some(asked),
                drain: false,
                echo: false,
            });
            assert_eq!(state.credit, left);
        }
    }
}
