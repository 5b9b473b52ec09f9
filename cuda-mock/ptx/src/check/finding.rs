//! Mistakes that do not stop a launch.

use super::event::Event;
use super::log::Record;
use crate::exec::CodeAddress;
use crate::exec::asynchrony::split_shared;
use crate::exec::{Party, WARP, window};
use crate::module::Definition;
use crate::{Intent, Launch, Site, Space};

/// A mistake that hardware would let pass. It is the same on any number of cores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What went wrong, the first time.
    pub problem: Problem,
    /// The thread that made it go wrong.
    pub site: Site,
    /// The other party, as each problem describes.
    pub other: Option<Site>,
    /// How often a thread did so.
    pub count: u64,
}

/// The mistakes that [`Checks::All`](crate::Checks) looks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    /// Two accesses that nothing orders. The other party made the second of `kinds`.
    Race {
        /// The first byte that both touch.
        memory: Memory,
        /// What each did.
        kinds: [AccessKind; 2],
        /// The smallest group that holds both threads.
        within: Group,
    },
    /// An access to where the other party's `cp.async` may still be writing.
    CopyInFlight {
        /// The first byte of the access.
        memory: Memory,
        /// What it did.
        access_kind: AccessKind,
    },
    /// A use of a value that the other party loaded from memory that nothing had written.
    Unwritten {
        /// The first such byte.
        memory: Memory,
        /// What the value was used for.
        usage: Usage,
    },
    /// An access that leaves the array which its address comes from, and lands in other memory.
    Overrun {
        /// Shared or local.
        space: Space,
        /// The array's name in the PTX. Those of local memory have none.
        variable: Option<String>,
        /// The array's size.
        size: u32,
        /// The distance from its start to the first byte that is outside.
        offset: i32,
        /// For a load, which the other party made, what its value was used for.
        usage: Option<Usage>,
    },
    /// An access of global memory that the device has not [permitted](crate::Device::permitted).
    Forbidden {
        /// The first byte that is not.
        address: u64,
        /// The access.
        intent: Intent,
    },
    /// A bulk copy of what the other party stored, with no `fence.proxy.async` between.
    NoProxyFence {
        /// The first byte of the 16 that hold the store.
        memory: Memory,
    },
    /// A tile of `wgmma` or of a bulk copy that leaves the shared variable in which it starts.
    TileOverrun {
        /// The variable's name in the PTX.
        variable: String,
        /// Its size.
        size: u32,
        /// The distance from its start to the first piece that is outside.
        offset: i32,
    },
    /// A use of a register whose sum the other party's `wgmma` has not been waited for.
    SumInFlight,
    /// A `wgmma` with no `wgmma.fence` between it and what last used its registers.
    NoMatrixFence,
    /// An access to the shared memory of another block, which may not be there.
    AbsentBlock {
        /// That block's rank in the cluster.
        rank: u32,
        /// Whether it may have exited, where the other party did, rather than not have started.
        has_started: bool,
    },
    /// A use of a value that the other party shuffled from a thread that took no part.
    AbsentLane {
        /// That thread's lane.
        lane: u32,
        /// What the value was used for.
        usage: Usage,
    },
    /// The other party waited at another instruction, though the barrier must be one for both.
    SplitBarrier,
    /// The other party told the same barrier to expect another number of threads.
    BarrierCounts([u32; 2]),
    /// A warp operation whose mask lacks the thread that runs it.
    OutsideMask {
        /// The thread's lane.
        lane: u32,
        /// Its mask.
        mask: u32,
    },
    /// A warp operation whose mask names the other party, which gave another mask.
    MasksDiffer([u32; 2]),
    /// A warp operation whose mask names the other party, which ran another kind of operation.
    OperationsDiffer,
}

/// A byte of memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Memory {
    /// At this global address.
    Global(u64),
    /// In a block's shared memory.
    Shared {
        /// The variable's name in the PTX; `None` for dynamic shared memory.
        variable: Option<String>,
        /// The distance from the start of that.
        offset: u64,
    },
    /// In a thread's local memory.
    Local {
        /// The distance from the start of its array, if that is known.
        offset: Option<u32>,
    },
    /// In a register.
    Register,
}

/// Something of which the checks remember only so much, so that they may have missed a mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The accesses of global memory that later ones are held against.
    Accesses,
    /// The undefined values in one block's registers and local memory.
    UndefinedValues,
}

/// What a party to a race did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum AccessKind {
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    /// An atomic, or a load or store with memory-order semantics.
    Atomic,
    /// One whose scope is only its block, or its cluster.
    BlockAtomic,
    /// By a bulk copy or a tensor copy, until it has been waited for.
    BulkRead,
    BulkWrite,
    /// By `st.async` or `red.async`.
    AsyncWrite,
    /// By `wgmma`, until it has been waited for.
    MatrixRead,
}

/// Threads that can synchronise in a way of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Group {
    Warp,
    Block,
    Cluster,
    Grid,
}

/// A way to depend on a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It decides what a thread does next.
    Branch,
    /// It is part of an address.
    Address,
    /// What was computed from it is stored to global memory.
    Result,
    /// An atomic updates it, or takes it as an operand.
    Atomic,
    /// Some other instruction acts on it.
    Operand,
}

/// What makes two findings of one problem the same mistake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// The region of global memory with this base.
    Region(u64),
    /// The shared variable at this offset.
    Variable(u64),
    Local,
    Register,
    Instruction(CodeAddress),
}

/// What holds the byte at `offset` of a region, and how to name that byte.
pub(crate) fn locate(region: u64, offset: usize, launch: &Launch) -> (Subject, Memory) {
    let address = region + offset as u64;
    if address < window::SHARED {
        return (Subject::Region(region), Memory::Global(address));
    }
    let (module, kernel) = (&launch.module, launch.entry());
    let offset = (split_shared(address).1 as u64).saturating_sub(window::SHARED_START.into());
    let offset = (offset.checked_rem(launch.packing.shared_stride.into())).unwrap_or(offset);
    let holds = |&&(symbol, start): &&(u32, u32)| {
        matches!(module.symbols[symbol as usize], Definition::Shared { size, .. }
            if offset.wrapping_sub(start.into()) < size.into())
    };
    let (variable, start) = match kernel.shared.iter().find(holds) {
        Some(&(symbol, start)) => (module.shared_names.get(&symbol).cloned(), start.into()),
        None => (None, kernel.shared_bytes as u64),
    };
    let offset = offset.saturating_sub(start);
    (
        Subject::Variable(start),
        Memory::Shared { variable, offset },
    )
}

pub(crate) struct Note {
    pub subject: Subject,
    pub problem: Problem,
    pub party: Party,
    pub other: Option<Party>,
    pub count: u64,
}

/// The first of each mistake, with its count.
#[derive(Default)]
pub(crate) struct Notes(Vec<Note>);

/// The threads of one record that race.
#[derive(Default)]
pub(crate) struct Race {
    /// The thread, its rival's event and thread, and the offset.
    first: Option<(usize, (Event, usize, usize))>,
    count: u64,
}

impl Race {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }
    #[inline(always)]
    pub(crate) fn add(&mut self, lane: usize, rival: Option<(Event, usize, usize)>) {
        if let Some(rival) = rival {
            self.first.get_or_insert((lane, rival));
            self.count += 1;
        }
    }
}

impl Notes {
    /// Further ones would only be noise, and would make every note dearer.
    const MOST: usize = 64;

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, note: Note) {
        let class = |note: &Note| (note.subject, std::mem::discriminant(&note.problem));
        match self.0.iter().position(|known| class(known) == class(&note)) {
            Some(index) => self.0[index].count += note.count,
            None if self.0.len() < Notes::MOST => self.0.push(note),
            None => {}
        }
    }

    #[inline]
    pub(crate) fn take_from(&mut self, other: &mut Notes) {
        other.0.drain(..).for_each(|note| self.add(note));
    }

    pub(crate) fn add_race(&mut self, race: Race, record: &Record, launch: &Launch) {
        let Some((lane, (rival, rival_lane, offset))) = race.first else {
            return;
        };
        let (subject, memory) = locate(record.region, offset, launch);
        let member = |lane| launch.packing.member(lane);
        let within = match (rival.block, member(rival_lane)) == (record.event.block, member(lane)) {
            true if lane / WARP == rival_lane / WARP => Group::Warp,
            true => Group::Block,
            false => Group::Grid,
        };
        let kinds = [record.kind().access_kind(), rival.kind.access_kind()];
        self.add(Note {
            subject,
            problem: Problem::Race {
                memory,
                kinds,
                within,
            },
            party: record.event.party(lane),
            other: Some(rival.party(rival_lane)),
            count: race.count,
        });
    }

    pub(crate) fn take_findings(&mut self, launch: &Launch) -> Vec<Finding> {
        let notes = std::mem::take(&mut self.0);
        // Whether a racing load of global memory comes too early depends on the cores.
        let is_raced = |subject: Subject| {
            let is_race = |note: &Note| matches!(note.problem, Problem::Race { .. });
            matches!(subject, Subject::Region(_))
                && notes
                    .iter()
                    .any(|note| note.subject == subject && is_race(note))
        };
        let stands = |note: &&Note| {
            !(matches!(note.problem, Problem::Unwritten { .. }) && is_raced(note.subject))
        };
        let finding = |note: &Note| Finding {
            problem: note.problem.clone(),
            site: note.party.site(launch),
            other: note.other.map(|other| other.site(launch)),
            count: note.count,
        };
        notes.iter().filter(stands).map(finding).collect()
    }
}
