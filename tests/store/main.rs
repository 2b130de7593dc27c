//! The store as a user of the facade meets it. One binary, so that it links once.

mod damage;
mod drives;
mod flow;
mod fork;
mod memory;
mod packing;
mod rack;
mod reference;
mod semantics;
mod support;
mod tap;
