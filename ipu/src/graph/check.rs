//! What must hold of a whole graph. Both engines rely on it, and so refuse the same graphs.

use alloc::vec::Vec;

use super::{Binding, Graph, Program, Span, Step};
use crate::Error;
use crate::codelet::FieldKind;
use crate::error::ensure;

impl Graph {
    /// Checks that the graph and its programs are complete, for a chip with this many tiles.
    /// Loading them does so too.
    ///
    /// # Errors
    /// If an element is unmapped, a tile does not exist, a field is unset, a program is another
    /// graph's, or one compute set writes an element and also uses it through another field.
    pub fn check(&self, programs: &[Program], tiles: u32) -> Result<(), Error> {
        let check_tile = |what: &str, tile: u32| {
            ensure!(
                tile < tiles,
                "{what} is mapped to tile {tile}, and the chip has {tiles}"
            );
            Ok(())
        };
        for variable in &self.variables {
            for (_, tile) in variable.runs()? {
                check_tile(&variable.name, tile)?;
            }
        }
        let mut uses = Vec::new();
        for vertex in &self.vertices {
            let (name, tile) = (vertex.codelet.name(), vertex.tile);
            check_tile(name, tile)?;
            for (field, binding) in vertex.codelet.0.fields.iter().zip(&vertex.bindings) {
                ensure!(
                    binding.is_some(),
                    "{name}.{} on tile {tile} is not set",
                    field.name
                );
                if let Some(Binding::Tensor(span)) = *binding {
                    uses.push((vertex.set, span, field.kind != FieldKind::Input));
                }
            }
        }
        self.check_races(uses)?;
        programs
            .iter()
            .try_for_each(|program| self.check_steps(&program.0))
    }

    /// Takes each use of a tensor, with its compute set and whether it writes.
    fn check_races(&self, mut uses: Vec<(usize, Span, bool)>) -> Result<(), Error> {
        uses.retain(|(_, span, _)| span.len() > 0);
        uses.sort_unstable();
        for uses in uses.chunk_by(|a, b| (a.0, a.1.variable) == (b.0, b.1.variable)) {
            let (mut used_to, mut written_to) = (0, 0);
            for &(set, span, writes) in uses {
                ensure!(
                    span.start >= if writes { used_to } else { written_to },
                    "compute set {} writes {}[{}], and uses it through another field too",
                    self.set_names[set],
                    self.variables[span.variable].name,
                    span.start
                );
                used_to = span.end.max(used_to);
                written_to = if writes { span.end } else { written_to };
            }
        }
        Ok(())
    }

    fn check_steps(&self, steps: &[Step]) -> Result<(), Error> {
        steps.iter().try_for_each(|step| match step {
            Step::Execute(set) => self.check_owner(set.graph),
            Step::Copy { from, to } => self.check_owner(from.graph).and(self.check_owner(to.graph)),
            Step::Repeat(_, steps) => self.check_steps(steps),
        })
    }
}
