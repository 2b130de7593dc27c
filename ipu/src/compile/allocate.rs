//! Register allocation by graph colouring, after Chaitin and Briggs.
//!
//! Two values interfere if one is written while the other is live. Values that are joined by a
//! copy and do not interfere are merged, which removes the copy. If a merged value then gets no
//! register, only its longest-lived part moves to the stack, and the allocation starts again. So
//! a loop's cursor keeps its register when the pointer that it was copied from loses its own.
//! Once everything fits, each spill is taken back if the rest suffice without it.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;

use super::ir::{Class, Home, Inst, Kind, Listing, Mask, Operand, Reg};
use super::liveness::live_after;

/// Returns the machine register of each virtual one. Copies that do nothing are removed.
pub(super) fn allocate(listing: &mut Listing) -> Vec<u8> {
    let mut spilled = Vec::new();
    let mut best = loop {
        match attempt(listing, &spilled) {
            Ok(allocated) => break allocated,
            Err(victim) => spilled.push(victim),
        }
    };
    // A later spill can make an earlier one needless. The later ones cost more, so they go first.
    for at in (0..spilled.len().saturating_sub(1)).rev() {
        let victim = spilled.remove(at);
        match attempt(listing, &spilled) {
            Ok(allocated) => best = allocated,
            Err(_) => spilled.insert(at, victim),
        }
    }
    let machine;
    (*listing, machine) = best;
    let is_idle = |(to, from): (Reg, Reg)| machine[to] == machine[from];
    listing
        .insts
        .retain(|inst| !inst.as_copy().is_some_and(is_idle));
    machine
}

/// Allocates with `spilled` on the stack, or returns the value that should join them.
fn attempt(listing: &Listing, spilled: &[Reg]) -> Result<(Listing, Vec<u8>), Reg> {
    let mut listing = listing.clone();
    for &victim in spilled {
        spill(&mut listing, victim);
    }
    let mut merged = listing.clone();
    let merged_into = coalesce(&mut merged);
    let stuck = match Interference::of(&merged).colour(&merged) {
        Ok(machine) => return Ok((merged, machine)),
        Err(stuck) => stuck,
    };
    let mut lifetimes = vec![0; merged_into.len()];
    for reg in live_after(&listing).into_iter().flatten() {
        lifetimes[reg] += 1;
    }
    let parts = (0..merged_into.len()).filter(|&reg| merged_into[reg] == stuck);
    Err(parts.max_by_key(|&reg| lifetimes[reg]).unwrap_or(stuck))
}

struct Interference {
    neighbours: Vec<BTreeSet<Reg>>,
    /// What the calls that a value lives through destroy.
    destroyed: Vec<Mask>,
    /// An estimate of how often each is used, which is what spilling it would cost.
    uses: Vec<u64>,
}

impl Interference {
    fn of(listing: &Listing) -> Self {
        let count = listing.regs.len();
        let mut graph = Self {
            neighbours: vec![BTreeSet::new(); count],
            destroyed: vec![0; count],
            uses: vec![0; count],
        };
        let unit = |reg| listing.class(reg).unit();
        for (inst, live) in listing.insts.iter().zip(live_after(listing)) {
            let source = inst.as_copy().map(|(_, from)| from);
            for written in inst.writes() {
                for other in live.iter().copied().chain(inst.writes()) {
                    if other != written && Some(other) != source && unit(other) == unit(written) {
                        graph.neighbours[written].insert(other);
                        graph.neighbours[other].insert(written);
                    }
                }
            }
            if let Kind::Call(mask) = inst.kind {
                for &reg in live
                    .iter()
                    .filter(|&&reg| inst.writes().all(|result| result != reg))
                {
                    graph.destroyed[reg] |= mask;
                }
            }
            for reg in inst.reads().chain(inst.writes()) {
                graph.uses[reg] += 1 << (3 * inst.depth.min(10));
            }
        }
        graph
    }

    /// Returns the machine registers, or a value to spill.
    fn colour(&self, listing: &Listing) -> Result<Vec<u8>, Reg> {
        let fixed = |&(_, home): &(Class, Home)| match home {
            Home::Fixed(register) => Some(register),
            _ => None,
        };
        let mut machine: Vec<_> = listing.regs.iter().map(fixed).collect();
        let copies: Vec<_> = listing.insts.iter().filter_map(Inst::as_copy).collect();
        for reg in self.removal_order(listing).into_iter().rev() {
            let class = listing.class(reg);
            let taken = self.neighbours[reg]
                .iter()
                .filter_map(|&other| Some(listing.class(other).mask(machine[other]?)))
                .fold(self.destroyed[reg], |taken, mask| taken | mask);
            let partners = copies.iter().filter_map(|&(to, from)| match reg {
                _ if reg == to => machine[from],
                _ if reg == from => machine[to],
                _ => None,
            });
            let free = partners
                .chain(class.registers())
                .find(|&register| class.mask(register) & taken == 0);
            machine[reg] = Some(free.ok_or_else(|| self.victim(listing, reg))?);
        }
        Ok(machine.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Takes values out of the graph one by one: any that is sure of a register whatever its
    /// remaining neighbours get, or else the one that is cheapest to spill.
    fn removal_order(&self, listing: &Listing) -> Vec<Reg> {
        // How many of `reg`'s choices `other` can rule out.
        let blocks = |reg, other| match (listing.class(reg), listing.class(other)) {
            (Class::Aux, Class::Pair) => 2,
            _ => 1,
        };
        let choices = |reg: Reg| {
            let class = listing.class(reg);
            let survives = |&register: &u8| class.mask(register) & self.destroyed[reg] == 0;
            class.registers().filter(survives).count()
        };
        let all = 0..listing.regs.len();
        let mut blocked: Vec<usize> = (all.clone())
            .map(|reg| {
                self.neighbours[reg]
                    .iter()
                    .map(|&other| blocks(reg, other))
                    .sum()
            })
            .collect();
        let mut left: Vec<_> = all
            .filter(|&reg| self.uses[reg] > 0 && !matches!(listing.regs[reg].1, Home::Fixed(_)))
            .collect();
        let mut order = Vec::with_capacity(left.len());
        while let Some(at) = left
            .iter()
            .rposition(|&reg| blocked[reg] < choices(reg))
            .or_else(|| (0..left.len()).min_by_key(|&at| self.spill_cost(listing, left[at])))
        {
            let reg = left.remove(at);
            for &other in &self.neighbours[reg] {
                blocked[other] -= blocks(other, reg);
            }
            order.push(reg);
        }
        order
    }

    /// Low for a value that is seldom used and is in the way of many.
    fn spill_cost(&self, listing: &Listing, reg: Reg) -> u64 {
        match listing.regs[reg].1 {
            Home::Anywhere => (self.uses[reg] << 10) / (self.neighbours[reg].len() as u64 + 1),
            _ => u64::MAX,
        }
    }

    fn victim(&self, listing: &Listing, stuck: Reg) -> Reg {
        let can_spill = |reg: &Reg| listing.regs[*reg].1 == Home::Anywhere;
        let neighbours = self.neighbours[stuck].iter().copied().filter(can_spill);
        Some(stuck)
            .filter(can_spill)
            .or_else(|| neighbours.min_by_key(|&reg| self.spill_cost(listing, reg)))
            .expect("one instruction, or a call's arguments, never need every register")
    }
}

/// Returns what each register was merged into.
fn coalesce(listing: &mut Listing) -> Vec<Reg> {
    let mut neighbours = Interference::of(listing).neighbours;
    let mut merged_into: Vec<Reg> = (0..listing.regs.len()).collect();
    let find = |merged_into: &[Reg], mut reg: Reg| {
        while merged_into[reg] != reg {
            reg = merged_into[reg];
        }
        reg
    };
    // One merge can rule out another, so the copies that run most often go first.
    let mut insts: Vec<_> = listing.insts.iter().collect();
    insts.sort_by_key(|inst| core::cmp::Reverse(inst.depth));
    for (to, from) in insts.into_iter().filter_map(Inst::as_copy) {
        let (kept, gone) = (find(&merged_into, to), find(&merged_into, from));
        let are_free = [kept, gone]
            .iter()
            .all(|&reg| listing.regs[reg].1 == Home::Anywhere);
        if kept != gone && are_free && !neighbours[kept].contains(&gone) {
            merged_into[gone] = kept;
            for other in core::mem::take(&mut neighbours[gone]) {
                neighbours[other].remove(&gone);
                neighbours[other].insert(kept);
                neighbours[kept].insert(other);
            }
        }
    }
    for operand in listing.insts.iter_mut().flat_map(|inst| &mut inst.operands) {
        if let Operand::Reg(reg, ..) = operand {
            *reg = find(&merged_into, *reg);
        }
    }
    listing
        .insts
        .retain(|inst| inst.as_copy().is_none_or(|(to, from)| to != from));
    (0..merged_into.len())
        .map(|reg| find(&merged_into, reg))
        .collect()
}

/// Keeps `victim` in the frame: it is loaded before each read, and stored after each write.
fn spill(listing: &mut Listing, victim: Reg) {
    let class = listing.class(victim);
    let slot = listing.reserve(class.bytes(), class.bytes()) / class.bytes();
    for mut inst in core::mem::take(&mut listing.insts) {
        let reads = inst.reads().any(|reg| reg == victim);
        let writes = inst.writes().any(|reg| reg == victim);
        if !reads && !writes {
            listing.insts.push(inst);
            continue;
        }
        let depth = inst.depth;
        let transfer = |name, register| Inst {
            name,
            kind: Kind::Memory,
            operands: vec![
                register,
                Operand::Name("$sp"),
                Class::Main.zero(),
                Operand::Number(slot.into()),
            ],
            depth,
        };
        if let Some((to, from)) = inst.as_copy() {
            listing.insts.extend(match (reads, writes) {
                (true, true) => None,
                (true, false) => Some(transfer(class.load(), Operand::write(to))),
                (false, _) => Some(transfer(class.store(), Operand::read(from))),
            });
            continue;
        }
        let carrier = listing.reg(class, Home::Register);
        for operand in &mut inst.operands {
            match operand {
                Operand::Reg(reg, ..) if *reg == victim => *reg = carrier,
                _ => {}
            }
        }
        let load = reads.then(|| transfer(class.load(), Operand::write(carrier)));
        let store = writes.then(|| transfer(class.store(), Operand::read(carrier)));
        // A `brnzdec` leaves before a store after it could run, so it is split into its parts.
        if writes && matches!(inst.kind, Kind::Branch(_)) {
            let decrement = Inst {
                name: "add",
                kind: Kind::Pure(class.unit()),
                operands: vec![
                    Operand::write(carrier),
                    Operand::read(carrier),
                    Operand::Number(-1),
                ],
                depth,
            };
            (inst.name, inst.operands[0]) = ("brpos", Operand::read(carrier));
            listing.insts.extend(
                [load, Some(decrement), store, Some(inst)]
                    .into_iter()
                    .flatten(),
            );
        } else {
            listing
                .insts
                .extend([load, Some(inst), store].into_iter().flatten());
        }
    }
}
