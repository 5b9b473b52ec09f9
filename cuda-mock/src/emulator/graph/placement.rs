//! What ties a copy or a fill to its memory. An update may change addresses, but not this.

use std::mem::{Discriminant, discriminant};

use cuda_driver::driver::{ContextHandle, Place};

use super::task::{Action, CopyTask};
use crate::emulator::State;
use crate::emulator::copy::transfer::Transfer;
use crate::emulator::store::Class;
use crate::emulator::work::Work;

/// Whose an operand's memory is.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// It is pageable.
    Program,
    Context(ContextHandle),
    /// It is from a pool, or mapped.
    Device,
    Graph,
}

impl Owner {
    fn context(self) -> Option<ContextHandle> {
        match self {
            Self::Context(context) => Some(context),
            _ => None,
        }
    }

    /// For memory that no context could own, its owner.
    fn beyond_contexts(self) -> Option<Self> {
        matches!(self, Self::Device | Self::Graph).then_some(self)
    }
}

/// It is found when the node is described, since the memory may be freed before an update.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Placement {
    /// The context that the driver takes the node to be of.
    context: ContextHandle,
    /// That of a copy's source.
    source: ContextHandle,
    /// How each side of a copy was declared, and who owns it.
    sides: Option<[(Discriminant<Place>, Option<Owner>); 2]>,
}

impl Placement {
    pub(super) fn has_foreign_source(&self) -> bool {
        self.source != self.context
    }
}

impl State {
    fn owner_of(&self, address: u64) -> Owner {
        if self.graphs.memory.holds(address) {
            return Owner::Graph;
        }
        match self.space.find(address) {
            Some(found) => found.context.map_or(Owner::Device, Owner::Context),
            None => Owner::Program,
        }
    }

    /// Whether it copies pageable or managed memory, which takes the host's help.
    pub(super) fn copies_movable(&self, work: &Work) -> bool {
        let Work::Copy(transfer) = work else {
            return false;
        };
        let sides = [transfer.written().next(), transfer.read().next()];
        let is_movable = |address| {
            let found = self.space.find(address);
            found.is_some_and(|found| {
                matches!(found.class, Class::Managed(_) | Class::Variable(Some(_)))
            }) || self.owner_of(address) == Owner::Program
        };
        (sides.into_iter()).any(|row| row.is_none_or(|row| is_movable(row.start)))
    }

    /// The context that a node names, unless its memory ties it to another.
    pub(super) fn context_of(&self, action: &Action) -> Option<ContextHandle> {
        let named = action.task.context()?;
        let tied = action.placement.map(|placement| placement.context);
        tied.filter(|&tied| tied != self.owner_for(named))
            .or(Some(named))
    }

    pub(super) fn placement_of_fill(&self, address: u64, named: ContextHandle) -> Placement {
        let context = self
            .owner_of(address)
            .context()
            .unwrap_or(self.owner_for(named));
        Placement {
            context,
            source: context,
            sides: None,
        }
    }

    pub(super) fn placement_of_copy(&self, copy: &CopyTask, transfer: &Transfer) -> Placement {
        let [to, from] = [transfer.written().next(), transfer.read().next()]
            .map(|row| row.map_or(Owner::Program, |row| self.owner_of(row.start)));
        let named = self.owner_for(copy.context);
        let context = match to.beyond_contexts().or(from.beyond_contexts()) {
            Some(_) => named,
            None => from.context().or(to.context()).unwrap_or(named),
        };
        let side = |(place, owner): (Place, Owner)| (discriminant(&place), owner.beyond_contexts());
        Placement {
            context,
            source: from.context().unwrap_or(context),
            sides: Some([(copy.to.place, to), (copy.from.place, from)].map(side)),
        }
    }
}
