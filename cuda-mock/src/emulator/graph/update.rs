//! Changing an executable.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use cuda_driver::driver::{ExecutableFlags, ExecutableHandle, GraphHandle, NodeHandle};
use cuda_driver::sys::CUgraphExecUpdateResult as Why;
use cuda_driver::{Code, Result};

use super::executable::{Plan, PlanNode};
use super::task::{Action, CopyTask, KernelTask, Task};
use crate::calls::Export;
use crate::emulator::copy::fill::Fill;
use crate::emulator::work::Work;
use crate::emulator::{Emulator, State, ensure, valid};

/// Why a graph cannot update an executable.
#[derive(Clone, Copy, Debug)]
pub struct Mismatch {
    /// The kind of difference.
    pub why: Why,
    /// The graph's node that differs.
    pub node: Option<NodeHandle>,
    /// The node before it, if it is their edge that differs.
    pub from: Option<NodeHandle>,
}

/// How an update finds the new node for each old one.
#[derive(Clone, Copy, Debug)]
pub enum Pairing {
    /// By the order in which they were added, as the first revision does.
    InOrder,
    /// By their edges.
    ByEdges,
}

fn topology(node: Option<NodeHandle>, from: Option<NodeHandle>) -> Mismatch {
    let why = Why::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    Mismatch { why, node, from }
}

/// Is given the index of an old step, and of the new one for it.
type Visit<'a> = &'a mut dyn FnMut(usize, usize) -> Result<(), Mismatch>;

/// Ends pair up in order, and so do the edges into a pair.
fn pair_by_edges(old: &Plan, new: &Plan, visit: Visit<'_>) -> Result<(), Mismatch> {
    if old.steps.len() != new.steps.len() || new.ends.len() < old.ends.len() {
        return Err(topology(None, None));
    }
    if new.ends.len() > old.ends.len() {
        let last_paired = new.ends[old.ends.len() - 1];
        return Err(topology(Some(new.steps[last_paired].node), None));
    }
    let (mut partners, mut is_taken) = (vec![None; old.steps.len()], vec![false; old.steps.len()]);
    let mut pairs = Vec::from_iter(old.ends.iter().copied().zip(new.ends.iter().copied()));
    for &(was, is) in &pairs {
        (partners[was], is_taken[is]) = (Some(is), true);
    }
    // Every step leads to an end, so all are reached.
    for next in 0..old.steps.len() {
        let (was, is) = (&old.steps[pairs[next].0], &new.steps[pairs[next].1]);
        if was.after.len() != is.after.len() {
            return Err(topology(Some(is.node), None));
        }
        visit(pairs[next].0, pairs[next].1)?;
        for (&(old_from, old_data), &(new_from, new_data)) in was.after.iter().zip(&is.after) {
            if partners[old_from].is_none() && !is_taken[new_from] {
                (partners[old_from], is_taken[new_from]) = (Some(new_from), true);
                pairs.push((old_from, new_from));
            }
            if partners[old_from] != Some(new_from) || old_data != new_data {
                return Err(topology(Some(is.node), Some(new.steps[new_from].node)));
            }
        }
    }
    Ok(())
}

const UNSUPPORTED: Mismatch = Mismatch {
    why: Why::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED,
    node: None,
    from: None,
};

/// Pairs nodes by the order in which they were added.
fn pair_in_order(old: &Plan, new: &Plan, visit: Visit<'_>) -> Result<(), Mismatch> {
    let ids = |plan: &Plan| Vec::from_iter(plan.steps.iter().map(|step| step.id));
    if old.ids_taken != new.ids_taken || ids(old) != ids(new) {
        return Err(UNSUPPORTED);
    }
    let edges =
        |plan: &Plan| {
            let steps = plan.steps.iter().enumerate();
            BTreeSet::from_iter(steps.flat_map(|(to, step)| {
                step.after.iter().map(move |&(from, data)| (from, to, data))
            }))
        };
    let rewired = edges(old)
        .symmetric_difference(&edges(new))
        .next()
        .map(|&(from, ..)| from);
    (0..rewired.unwrap_or(new.steps.len())).try_for_each(|index| visit(index, index))?;
    rewired.map_or(Ok(()), |from| {
        Err(topology(Some(new.steps[from].node), None))
    })
}

/// Whether a copy or a fill can become another. One that stays as it is may name any context.
fn keeps_placement(old: &Action, new: &Action) -> bool {
    let same_shape = match (&old.task, &new.task) {
        (Task::Copy(was), Task::Copy(is)) => {
            if (was.to, was.from, was.extent) == (is.to, is.from, is.extent) {
                return true;
            }
            let is_one_row = |copy: &CopyTask| (copy.extent.height, copy.extent.depth) == (1, 1);
            is_one_row(was) && is_one_row(is)
        }
        (Task::Fill(was, ..), Task::Fill(is, ..)) => {
            if was == is {
                return true;
            }
            let shape = |fill: &Fill| {
                let rows = (fill.pitch, fill.value.size(), fill.count, fill.height);
                (fill.height > 1).then_some(rows)
            };
            shape(was) == shape(is)
        }
        _ => true,
    };
    same_shape && old.placement == new.placement
}

fn have_like_operations(old: &Action, new: &Action) -> bool {
    let operation = |work: &Work| match work {
        Work::WriteValue(_, word) | Work::WaitValue(_, _, word) => {
            Some((discriminant(work), discriminant(word)))
        }
        _ => None,
    };
    let operations = old.work.iter().map(operation);
    operations.eq(new.work.iter().map(operation))
}

/// One update of an executable.
struct Update<'a> {
    state: &'a State,
    pairing: Pairing,
    /// Whether the executable runs kernels at their nodes' priorities, which are then fixed.
    fixes_priorities: bool,
}

impl<'a> Update<'a> {
    fn of(state: &'a State, executable: ExecutableHandle, pairing: Pairing) -> Self {
        let flags = state.graphs.executables[&executable].flags;
        Self {
            state,
            pairing,
            fixes_priorities: flags.contains(ExecutableFlags::USE_NODE_PRIORITY),
        }
    }

    /// What keeps one action from taking the place of another.
    fn obstacle(&self, old: &Action, new: &Action) -> Option<Why> {
        let are_alike = match (&old.task, &new.task) {
            _ if old.task.kind() != new.task.kind() => {
                return Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
            }
            (Task::Kernel(was), Task::Kernel(is)) => return self.kernel_obstacle(was, is),
            (Task::Record(was), Task::Record(is)) | (Task::Wait(was), Task::Wait(is)) => {
                // One that has been destroyed can be replaced by any.
                let events = &self.state.events;
                let both = events.get(was).zip(events.get(is));
                both.is_none_or(|(was, is)| was.context == is.context)
            }
            (Task::Batch(_, was), Task::Batch(_, is)) => {
                was == is && have_like_operations(old, new)
            }
            (Task::Conditional(was), Task::Conditional(is)) => {
                if (was.form, was.size) != (is.form, is.size) {
                    return Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED);
                }
                was.context == is.context
            }
            // A copy can move into a green context, but not out of one.
            (Task::Copy(was), Task::Copy(is)) if self.state.is_green(was.context) => {
                was.context == is.context && keeps_placement(old, new)
            }
            _ => keeps_placement(old, new),
        };
        (!are_alike).then_some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
    }

    fn kernel_obstacle(&self, old: &KernelTask<'_>, new: &KernelTask<'_>) -> Option<Why> {
        let fixed = |kernel: &KernelTask<'_>| {
            let priority = kernel.config.priority.filter(|_| self.fixes_priorities);
            (kernel.config.cooperative, priority.unwrap_or(0))
        };
        if old.context != new.context {
            return Some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE);
        }
        (fixed(old) != fixed(new)).then_some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED)
    }

    /// The driver cannot move a fill from one graph's scratch memory to another's.
    fn scratch_obstacle(&self, old: &Action, new: &Action) -> Option<Why> {
        let is_scratch = |fill: &Fill| self.state.graphs.memory.is_scratch(fill.address.into());
        matches!((&old.task, &new.task), (Task::Fill(was, ..), Task::Fill(is, ..))
            if was.address != is.address && is_scratch(was) && is_scratch(is))
        .then_some(Why::CU_GRAPH_EXEC_UPDATE_ERROR)
    }

    /// Gives a step the action of a new one.
    fn take_over(&self, step: &mut PlanNode, new: &PlanNode) -> Result<(), Mismatch> {
        let obstacle = self.obstacle(&step.action, &new.action);
        if let Some(why) = obstacle.or_else(|| self.scratch_obstacle(&step.action, &new.action)) {
            return Err(Mismatch {
                why,
                node: Some(new.node),
                from: None,
            });
        }
        if let (Some(old), Some(new)) = (&mut step.child, &new.child) {
            *old = self.apply(old, new)?;
        }
        for (old, new) in step.bodies.iter_mut().zip(&new.bodies) {
            *old = Arc::new(self.apply(old, new)?);
        }
        let old = std::mem::replace(&mut step.action, new.action.clone());
        step.action.inherit_clusters(&old);
        Ok(())
    }

    /// The old plan with the actions of the new one.
    fn apply(&self, old: &Plan, new: &Plan) -> Result<Plan, Mismatch> {
        let mut plan = Plan {
            kept: new.kept.clone(),
            conditions: new.conditions.clone(),
            ..old.clone()
        };
        let mut visit =
            |was: usize, is: usize| self.take_over(&mut plan.steps[was], &new.steps[is]);
        match self.pairing {
            Pairing::InOrder => pair_in_order(old, new, &mut visit)?,
            Pairing::ByEdges => pair_by_edges(old, new, &mut visit)?,
        }
        Ok(plan)
    }
}

/// Setting one node is stricter than a whole update: a new source must be of the node's context.
fn takes_foreign_source(old: &Action, new: &Action) -> bool {
    matches!((&old.task, &new.task), (Task::Copy(was), Task::Copy(is)) if was.from != is.from)
        && new
            .placement
            .is_some_and(|placement| placement.has_foreign_source())
}

impl Emulator {
    /// `cuGraphExecUpdate`. With a mismatch, nothing has changed.
    #[track_caller]
    pub fn update_from(
        &self,
        executable: ExecutableHandle,
        graph: GraphHandle,
        pairing: Pairing,
    ) -> Result<Option<Mismatch>> {
        self.call(export!(cuGraphExecUpdate), |call| {
            let old = call.executable(executable)?.plan.clone();
            let source = call.graph(graph)?;
            valid(source.parent.is_none())?;
            let has_memory_nodes = source.has_memory_nodes;
            if has_memory_nodes && source.executable != Some(executable) {
                call.require_instantiable(graph)?;
            }
            let new = call.graphs.snapshot(graph)?;
            call.require_live_parts(&new)?;
            (new.actions().into_iter()).try_for_each(|action| call.require_room_for(action))?;

            match Update::of(call, executable, pairing).apply(&old, &new) {
                Ok(plan) => call.executable(executable)?.plan = Arc::new(plan),
                Err(mismatch) => return Ok(Some(mismatch)),
            }
            if has_memory_nodes {
                call.graph(graph)?.executable = Some(executable);
            }
            Ok(None)
        })
    }

    /// Every `SetParams` of an executable's node.
    #[track_caller]
    pub fn update_task(
        &self,
        name: Export,
        executable: ExecutableHandle,
        node: NodeHandle,
        task: &Task<'_>,
    ) -> Result<()> {
        self.call(name, |call| {
            if let Task::Empty = task {
                call.executable(executable)?;
                return valid(matches!(call.node(node)?.action.task, Task::Empty));
            }
            let mut step = call.step_of(executable, node)?.clone();
            valid(!matches!(
                task,
                Task::Allocate(..) | Task::Free(_) | Task::Adopt(_)
            ))?;
            valid(task.kind() == step.action.task.kind())?;
            ensure(!matches!(task, Task::Conditional(_)), Code::NOT_SUPPORTED)?;
            let mut action = call.plan_instead(&step.action, task)?;
            call.require_room_for(&action)?;
            action.inherit_clusters(&step.action);
            let update = Update::of(call, executable, Pairing::InOrder);
            valid(update.obstacle(&step.action, &action).is_none())?;
            valid(!takes_foreign_source(&step.action, &action))?;
            if let (Some(old), Task::Child(graph)) = (&step.child, task) {
                let updated = update.apply(old, &call.graphs.snapshot(*graph)?);
                step.child = Some(updated.or(Err(Code::GRAPH_EXEC_UPDATE_FAILURE))?);
            }
            step.action = action;
            *call.step_of(executable, node)? = step;
            Ok(())
        })
    }
}
