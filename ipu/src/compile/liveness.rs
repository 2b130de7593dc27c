//! Which registers hold a value that is still needed.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;

use super::ir::{Kind, Listing, Reg};

/// For each instruction, the registers that are live after it.
pub(super) fn live_after(listing: &Listing) -> Vec<BTreeSet<Reg>> {
    let mut after = vec![BTreeSet::new(); listing.insts.len()];
    let mut at_label = vec![BTreeSet::new(); listing.labels];
    let mut changed = true;
    while core::mem::take(&mut changed) {
        let mut live = BTreeSet::new();
        for (inst, after) in listing.insts.iter().zip(&mut after).rev() {
            match inst.kind {
                Kind::Return | Kind::Exit => live.clear(),
                Kind::Jump(label) => live.clone_from(&at_label[label]),
                Kind::Branch(label) | Kind::Rpt(label) | Kind::RptEnd(label) => {
                    live.extend(&at_label[label]);
                }
                Kind::Label(label) if at_label[label] != live => {
                    at_label[label].clone_from(&live);
                    changed = true;
                }
                _ => {}
            }
            after.clone_from(&live);
            for reg in inst.writes() {
                live.remove(&reg);
            }
            live.extend(inst.reads());
        }
    }
    after
}

/// Whether some path reads a register before anything has written it.
pub(super) fn reads_unset(listing: &Listing) -> bool {
    let arguments = listing.insts[0].writes().collect();
    !live_after(listing)[0].is_subset(&arguments)
}

/// Removes the jumps that have only labels between them and their target.
pub(super) fn remove_idle_jumps(listing: &mut Listing) {
    for at in (0..listing.insts.len()).rev() {
        if let Kind::Jump(target) = listing.insts[at].kind
            && (listing.insts[at + 1..].iter())
                .take_while(|inst| matches!(inst.kind, Kind::Label(_)))
                .any(|inst| inst.kind == Kind::Label(target))
        {
            listing.insts.remove(at);
        }
    }
}

/// Removes the computations whose results nothing reads.
pub(super) fn remove_dead(listing: &mut Listing) {
    loop {
        let before = listing.insts.len();
        let mut after = live_after(listing).into_iter();
        listing.insts.retain(|inst| {
            let live = after.next().unwrap_or_default();
            let only_computes = matches!(inst.kind, Kind::Pure(_) | Kind::Copy(_));
            !only_computes || inst.writes().any(|reg| live.contains(&reg))
        });
        if listing.insts.len() == before {
            return;
        }
    }
}
