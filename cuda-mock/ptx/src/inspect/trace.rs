//! What one thread did, with the values.

use super::follow::Moment;
use super::statement::{Action, Statement};
use super::value::Value;
use crate::exec::asynchrony::{in_block, split_shared};
use crate::exec::{Block, window};
use crate::{Launch, Space};
use std::collections::VecDeque;

/// An operand or a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shown {
    /// As it is to be read.
    Text(String),
    /// An address of global memory, which the caller may know a name for.
    Global(u64),
    /// An integer of 64 bits and its text. It may be an address too.
    Wide(u64, String),
}

/// One instruction that a thread ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Its line in the PTX.
    pub ptx_line: u32,
    /// Its source file and line, as in a [`Site`](crate::Site).
    pub source: Option<(String, u32)>,
    /// The opcode with its modifiers.
    pub instruction: String,
    /// Its addresses, and then its other operands.
    pub operands: Vec<Shown>,
    /// What it gave, or what became of a branch or a guard.
    pub results: Vec<Shown>,
}

/// The first and the last steps of a thread. Moves, and what has no effect, are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// In order.
    pub steps: Vec<Step>,
    /// How many are missing after the first [`KEPT`](Self::KEPT).
    pub omitted: u64,
}

impl Trace {
    /// So many steps are kept at each end.
    pub const KEPT: usize = 500;
}

struct Record {
    function: usize,
    statement: usize,
    passes: bool,
    /// That of the thread's block in its cluster.
    rank: usize,
    addresses: Vec<Option<(Space, u64)>>,
    inputs: Vec<Option<u64>>,
    outputs: Vec<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Recording {
    first: Vec<Record>,
    last: VecDeque<Record>,
    omitted: u64,
    /// The instruction that the thread has started.
    open: Option<Record>,
}

/// The lane of a thread, if it is in this block or pack.
pub(super) fn lane([at, thread]: [[u32; 3]; 2], block: &Block, launch: &Launch) -> Option<usize> {
    let member = at[0].checked_sub(block.index[0])?;
    let is_here = member < block.packing.members
        && at[1..] == block.index[1..]
        && (0..3).all(|axis| thread[axis] < launch.block[axis]);
    let number = || (thread[2] * launch.block[1] + thread[1]) * launch.block[0] + thread[0];
    is_here.then(|| (member * block.packing.threads + number()) as usize)
}

impl Recording {
    pub(super) fn follow(&mut self, block: &Block, at: &Moment<'_>, lane: usize, launch: &Launch) {
        let values = (0..at.cue.values.len()).map(|index| at.value(block, index, lane));
        if at.cue.is_start {
            self.close();
            let addresses = (0..at.cue.bases.len()).map(|it| at.address(block, it, lane, launch));
            self.open = (!at.statement.is_plumbing()).then(|| Record {
                function: at.function,
                statement: at.cue.statement,
                passes: at.passing.contains(lane),
                rank: block.cluster.rank,
                addresses: Vec::from_iter(addresses),
                inputs: Vec::from_iter(values),
                outputs: Vec::new(),
            });
        } else if let Some(open) = &mut self.open
            && (open.function, open.statement) == (at.function, at.cue.statement)
        {
            open.outputs = Vec::from_iter(values);
            let is_unused = !open.outputs.is_empty() && open.outputs.iter().all(Option::is_none);
            if is_unused && open.addresses.is_empty() {
                self.open = None;
            }
        }
    }

    fn close(&mut self) {
        match self.open.take() {
            Some(record) if self.first.len() < Trace::KEPT => self.first.push(record),
            record => self.last.extend(record),
        }
        if self.last.len() > Trace::KEPT {
            self.last.pop_front();
            self.omitted += 1;
        }
    }

    pub(super) fn finish(mut self, launch: &Launch) -> Trace {
        self.close();
        let step = |record: &Record| {
            let function = &launch.module.functions[record.function];
            let statement = &function.listing.as_ref()?.statements[record.statement];
            let (operands, results) = record.show(statement);
            Some(Step {
                ptx_line: statement.location.ptx_line,
                source: launch.module.lines[function.source].user_line(statement.location),
                instruction: statement.name.clone(),
                operands,
                results,
            })
        };
        Trace {
            steps: Vec::from_iter(self.first.iter().chain(&self.last).filter_map(step)),
            omitted: self.omitted,
        }
    }
}

impl Record {
    fn show(&self, statement: &Statement) -> (Vec<Shown>, Vec<Shown>) {
        match (statement.action, statement.guard, self.passes) {
            (Action::Jump, Some(_), true) => {
                return (Vec::new(), vec![Shown::Text("taken".into())]);
            }
            (Action::Jump, _, false) => return (Vec::new(), vec![Shown::Text("not taken".into())]),
            (_, _, false) => return (Vec::new(), vec![Shown::Text("skipped".into())]),
            _ => {}
        }
        let addresses = self.addresses.iter().flatten().map(|&(space, address)| {
            let start = match space {
                Space::Global | Space::Const => return Shown::Global(address),
                Space::Shared if split_shared(address).0 != self.rank => {
                    let (rank, address) = split_shared(address);
                    let offset = address as i64 - i64::from(window::SHARED_START);
                    return Shown::Text(format!("[{space} of rank {rank} + {offset}]"));
                }
                Space::Shared => in_block(window::SHARED_START.into(), self.rank as u64),
                Space::Local => window::LOCAL_START.into(),
                _ => 0,
            };
            Shown::Text(format!("[{space} + {}]", address as i64 - start as i64))
        });
        let inputs = show(&statement.inputs, &self.inputs).into_iter();
        (
            Vec::from_iter(addresses.chain(inputs)),
            show(&statement.outputs, &self.outputs),
        )
    }
}

/// One for each operand.
fn show(values: &[Value], bits: &[Option<u64>]) -> Vec<Shown> {
    /// The fragments of a matrix have up to 128 registers.
    const MOST_ELEMENTS: usize = 8;
    let all = Vec::from_iter(values.iter().zip(bits));
    let operand = |elements: &[(&Value, &Option<u64>)]| {
        let shown = elements.iter().take(MOST_ELEMENTS);
        let shown = shown.map(|(value, bits)| bits.map_or("_".into(), |it| value.format.show(it)));
        let text = Vec::from_iter(shown).join(", ");
        match *elements {
            [(value, &Some(bits))]
                if value.format.bits() == 64 && value.format.layout().is_none() =>
            {
                Shown::Wide(bits, text)
            }
            [_] => Shown::Text(text),
            _ if elements.len() <= MOST_ELEMENTS => Shown::Text(format!("{{{text}}}")),
            _ => Shown::Text(format!("{{{text}, ...}}")),
        }
    };
    Vec::from_iter(all.chunk_by(|a, b| a.0.operand == b.0.operand).map(operand))
}
