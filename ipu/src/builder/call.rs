//! The calling convention.
//!
//! Arguments and results take `$m0` upwards and `$a0`, `$a2`, `$a4` and `$a6`. On the supervisor
//! the address of the vertex state goes first, as it does when Poplar calls. A function is
//! compiled before its callers, so they know exactly which registers survive it.

use alloc::vec::Vec;

use super::Function;
use super::body::{Body, Source};
use super::code::Code;
use super::types::Context;
use super::value::Signature;
use super::value::sealed::Values;
use crate::compile::ir::{Access, Class, FIRST_AUX, Kind, LINK, Operand, Reg, View};
use crate::compile::{Role, Routine};

impl<'f, C: Context> Code<'f, C> {
    /// Calls a function of the same context. While workers run, it must be one that starts none.
    pub fn call<A: Signature<C>, R: Signature<C>>(
        &self,
        function: Function<C, A, R>,
        arguments: A::Values<'f>,
    ) -> R::Values<'f> {
        let body = self.body;
        let callee = body.routine(function.owner, function.index);
        let vertex = body.0.borrow().vertex;
        let places = body.places::<A::Values<'f>>(vertex.is_some());
        body.pass(
            &places,
            vertex
                .map(Source::Reg)
                .into_iter()
                .chain(arguments.sources()),
        );
        let results = body.places::<R::Values<'f>>(false);
        let operands = [Operand::Name("$lr"), Operand::Symbol(callee.symbol)]
            .into_iter()
            .chain(implicit(&places, Access::Read))
            .chain(implicit(&results, Access::Write));
        body.emit(
            "call",
            Kind::Call(callee.destroys | 1 << LINK),
            Vec::from_iter(operands),
        );
        {
            let state = &mut *body.0.borrow_mut();
            state.callee_stack_bytes = state.callee_stack_bytes.max(callee.stack_bytes);
        }
        if let Some(stack_bytes) = callee.started_stack_bytes {
            body.note_start(stack_bytes);
        }
        Values::from_sources(body, &body.take(&results))
    }

    /// Writes the whole function: its entry, what `write` adds, and its exit.
    pub(super) fn define<A: Values<'f>, R: Values<'f>>(
        &mut self,
        role: Role,
        write: impl FnOnce(&mut Self, A) -> R,
    ) {
        let body = self.body;
        let mut places = body.places::<A>(!role.is_worker());
        if role != Role::Job {
            places.push(body.fixed(Class::Main, LINK));
        }
        body.emit(
            "",
            Kind::Enter,
            Vec::from_iter(implicit(&places, Access::Write)),
        );
        let mut arguments = body.take(&places);
        let link = arguments.pop_if(|_| role != Role::Job);
        if !role.is_worker() {
            let vertex = body.in_register(Class::Main, arguments.remove(0));
            body.0.borrow_mut().vertex = Some(vertex);
        }

        let results = write(self, A::from_sources(body, &arguments)).sources();
        body.expect_idle_workers("it ends while its workers run");

        let Some(link) = link else {
            return body.emit("exitz", Kind::Exit, [Class::Main.zero()]);
        };
        let mut places = body.places::<R>(false);
        places.push(body.fixed(Class::Main, LINK));
        body.pass(&places, results.into_iter().chain([link]));
        body.emit(
            "",
            Kind::Return,
            Vec::from_iter(implicit(&places, Access::Read)),
        );
    }
}

impl Body {
    /// A compiled function, without its text.
    pub(super) fn routine(&self, owner: usize, index: usize) -> Routine {
        if !self.owns(owner) {
            return Default::default();
        }
        let routine = &self.0.borrow().parts.routines[index];
        Routine {
            symbol: routine.symbol.clone(),
            text: Default::default(),
            ..*routine
        }
    }

    /// The registers in which the values `V` are passed.
    fn places<'f, V: Values<'f>>(&self, after_vertex: bool) -> Vec<Reg> {
        let (mut main, mut aux) = (0.., (FIRST_AUX..).step_by(2));
        let vertex = after_vertex.then_some(Class::Main);
        let classes = vertex
            .into_iter()
            .chain(V::TYPES.iter().map(|&(class, _)| class));
        classes
            .filter_map(|class| {
                let register = if class == Class::Main {
                    main.next()
                } else {
                    aux.next()
                };
                Some(self.fixed(class, register?))
            })
            .collect()
    }

    fn pass(&self, places: &[Reg], sources: impl Iterator<Item = Source>) {
        for (&place, source) in places.iter().zip(sources) {
            self.assign(place, source);
        }
    }

    /// Copies values out of their places, which frees the allocator to move them.
    fn take(&self, places: &[Reg]) -> Vec<Source> {
        let take = |&place: &Reg| {
            let class = self.0.borrow().listing.class(place);
            Source::Reg(self.copy(class, Source::Reg(place)))
        };
        places.iter().map(take).collect()
    }
}

fn implicit(places: &[Reg], access: Access) -> impl Iterator<Item = Operand> {
    places
        .iter()
        .map(move |&place| Operand::Reg(place, access, View::Implicit))
}
