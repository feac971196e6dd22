//! What clients can be sure of while their requests race.

/// Something that requests make true or false, such as that a binding exists. It is known once a
/// change has succeeded which no opposite change overlapped, and until one of those begins.
#[derive(Debug, Default)]
pub struct Fact {
    known: Option<bool>,
    /// By the value that they set.
    begun: [u64; 2],
    ended: [u64; 2],
}

/// A value that a fact had, or was given. It holds until an opposite change begins.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub value: bool,
    opposite_ended: u64,
}

impl Fact {
    pub fn known(value: bool) -> Self {
        Self { known: Some(value), ..Self::default() }
    }

    pub fn look(&self) -> Option<Look> {
        self.known.map(|value| self.look_at(value))
    }

    pub fn still(&self, look: Look) -> bool {
        self.begun[usize::from(!look.value)] == look.opposite_ended
    }

    /// Whether it has had `value` ever since the look.
    pub fn stayed(&self, look: Option<Look>, value: bool) -> bool {
        look.is_some_and(|look| look.value == value && self.still(look))
    }

    pub fn begin(&mut self, value: bool) -> Look {
        self.begun[usize::from(value)] += 1;
        self.known = self.known.filter(|known| *known == value);
        self.look_at(value)
    }

    pub fn end(&mut self, change: Look, has_succeeded: bool) {
        self.ended[usize::from(change.value)] += 1;
        if has_succeeded && self.still(change) {
            self.known = Some(change.value);
        }
    }

    fn look_at(&self, value: bool) -> Look {
        Look { value, opposite_ended: self.ended[usize::from(!value)] }
    }
}
