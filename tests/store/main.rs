//! The store as a user of the facade meets it. One binary, so that it links once.

#[path = "../compat/mod.rs"]
mod compat;
mod counting;
mod damage;
mod drives;
mod edges;
mod flow;
mod fork;
mod in_place;
mod inbox;
mod keys;
mod memory;
mod packing;
mod reference;
mod semantics;
mod sets;
mod support;
mod tap;
mod updates;
