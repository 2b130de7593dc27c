//! Pairs a worker's main and aux instructions into bundles.
//!
//! Each unit keeps its own order, so memory is accessed as written. One unit runs ahead of the
//! other wherever their registers allow.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::ir::{Inst, Listing, Mask, Reg, Unit};

/// What a worker issues at once. At least one half is there.
pub(super) struct Slot<'a> {
    pub(super) main: Option<&'a Inst>,
    pub(super) aux: Option<&'a Inst>,
}

#[derive(Clone, Copy)]
struct Waiting<'a> {
    inst: &'a Inst,
    position: usize,
    reads: Mask,
    writes: Mask,
}

impl Waiting<'_> {
    /// Whether this can issue with the other unit's `queue` still waiting, or beside the first
    /// of it if `bundled`. Both halves of a bundle read before either writes.
    fn can_pass(&self, queue: &VecDeque<Self>, bundled: bool) -> bool {
        let earlier = queue
            .iter()
            .take_while(|other| other.position < self.position);
        earlier.enumerate().all(|(index, other)| {
            let reads_in_time = (bundled && index == 0) || other.reads & self.writes == 0;
            reads_in_time && other.writes & (self.reads | self.writes) == 0
        })
    }
}

pub(super) fn schedule<'a>(listing: &'a Listing, machine: &[u8]) -> Vec<Slot<'a>> {
    let add = |mask, reg: Reg| mask | listing.class(reg).mask(machine[reg]);
    let mut slots = Vec::new();
    let (mut main, mut aux) = (VecDeque::new(), VecDeque::new());
    for (position, inst) in listing.insts.iter().enumerate() {
        let waiting = Waiting {
            inst,
            position,
            reads: inst.reads().fold(0, add),
            writes: inst.writes().fold(0, add),
        };
        match inst.kind.unit() {
            Some(Unit::Main) => main.push_back(waiting),
            Some(Unit::Aux) => aux.push_back(waiting),
            None => {
                merge(&mut main, &mut aux, &mut slots);
                slots.push(Slot {
                    main: Some(inst),
                    aux: None,
                });
            }
        }
    }
    slots
}

fn merge<'a>(
    main: &mut VecDeque<Waiting<'a>>,
    aux: &mut VecDeque<Waiting<'a>>,
    slots: &mut Vec<Slot<'a>>,
) {
    loop {
        let (issue_main, issue_aux) = match (main.front(), aux.front()) {
            (None, None) => return,
            (Some(m), Some(a)) if m.position < a.position => (true, a.can_pass(main, true)),
            (Some(m), Some(_)) => (m.can_pass(aux, true), true),
            (m, a) => (m.is_some(), a.is_some()),
        };
        slots.push(Slot {
            main: main
                .pop_front_if(|_| issue_main)
                .map(|waiting| waiting.inst),
            aux: aux.pop_front_if(|_| issue_aux).map(|waiting| waiting.inst),
        });
    }
}
