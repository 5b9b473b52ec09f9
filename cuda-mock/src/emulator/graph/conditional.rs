//! Conditional nodes, and the values that kernels set for them.
//!
//! Which body runs is known only in the node's turn. Its operation queues the body then, on behalf
//! of the launch, and waits for it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use cuda_driver::driver::{ContextHandle, GraphHandle, NodeHandle};
use cuda_driver::sys::CUgraphConditionalNodeType as Form;
use cuda_driver::{Code, Result, Version};

use super::executable::Plan;
use super::replay::Branches;
use super::task::Task;
use crate::emulator::check::ReleaseRule;
use crate::emulator::gate::CallOrigin;
use crate::emulator::work::{OpRef, OpRefs, Stall, Work, WorkQueue};
use crate::emulator::{Emulator, State, entry, refuse, valid};
use crate::{Finding, Kind};

/// The first condition's handle, which is no address.
const HANDLES: u64 = 0xc0de << 48;

const ASSIGN_DEFAULT: u32 = 1;

const MOST_BODIES: u32 = 1 << 16;

/// Towards a hang, a round of a loop counts as so many instructions.
const INSTRUCTIONS_PER_ROUND: u64 = 1000;

/// After so many rounds a loop lets other work and other threads go first.
const ROUNDS_PER_SLICE: u64 = 64;

/// A conditional node, as it was described.
#[derive(Clone)]
pub struct ConditionalTask {
    /// That of its condition.
    pub handle: u64,
    /// IF, WHILE or SWITCH.
    pub form: Form,
    /// How many bodies it has.
    pub size: u32,
    /// Where it runs.
    pub context: ContextHandle,
    /// A node's bodies, where C can read them for as long as the node lasts.
    pub bodies: Arc<[GraphHandle]>,
}

/// A condition as it was made. Its graph and that graph's executable keep it alive.
pub(in crate::emulator) struct Declaration {
    handle: u64,
    /// The outermost graph around the one that it was made for. Any graph in that may use it.
    graph: GraphHandle,
    context: ContextHandle,
    /// What each launch starts with, if that is defined.
    default: Option<u32>,
    made: CallOrigin,
}

struct Condition {
    declaration: Weak<Declaration>,
    /// Atomic because a kernel's threads share the state.
    value: AtomicU32,
    /// Whether the latest launch has given it a value.
    is_defined: bool,
    node: Option<NodeHandle>,
    /// The last kernel that set it in this launch, and what stands for the last test of it.
    setter: Option<OpRef>,
    test: Option<(OpRef, CallOrigin)>,
}

#[derive(Default)]
pub(super) struct Conditions {
    all: BTreeMap<u64, Condition>,
    made: u64,
    /// How many were left when dead ones were last forgotten.
    survivors: usize,
}

/// The work of a conditional node in one launch.
#[derive(Clone)]
pub(in crate::emulator) struct Decision {
    handle: u64,
    form: Form,
    bodies: Vec<Arc<Plan>>,
    node: Arc<CallOrigin>,
    branches: Branches,
    rounds: u64,
    /// The rounds for which the host has waited.
    awaited_rounds: u64,
    stall: Stall,
}

impl Decision {
    pub(super) fn new(task: &ConditionalTask, bodies: &[Arc<Plan>], node: Arc<CallOrigin>) -> Self {
        Self {
            handle: task.handle,
            form: task.form,
            bodies: bodies.to_vec(),
            node,
            branches: Branches::default(),
            rounds: 0,
            awaited_rounds: 0,
            stall: Stall::default(),
        }
    }

    /// All that its bodies can do.
    pub(in crate::emulator) fn possible_work(&self) -> impl Iterator<Item = &Work> {
        let actions = self.bodies.iter().flat_map(|body| body.actions());
        actions.flat_map(|action| &action.work)
    }

    fn body_for(&self, value: u32) -> Option<Arc<Plan>> {
        let index = match self.form {
            Form::CU_GRAPH_COND_TYPE_SWITCH => value as usize,
            _ => usize::from(value == 0),
        };
        self.bodies.get(index).cloned()
    }
}

impl State {
    fn declaration(&self, handle: u64) -> Option<Arc<Declaration>> {
        self.graphs
            .conditions
            .all
            .get(&handle)?
            .declaration
            .upgrade()
    }

    fn is_in_use(&self, handle: u64) -> bool {
        let node = self.graphs.conditions.all[&handle].node;
        node.is_some_and(|node| self.graphs.nodes.contains_key(&node))
    }

    fn root_of(&self, graph: GraphHandle) -> GraphHandle {
        self.lineage(graph).last().unwrap_or(graph)
    }

    /// Fails for a graph that has a condition, or is within a conditional node.
    pub(super) fn refuse_conditionals(&mut self, graph: GraphHandle) -> Result<()> {
        self.graph(graph)?;
        let is_body = self
            .lineage(graph)
            .any(|of| self.graphs.graphs[&of].is_body);
        let what = match () {
            () if is_body => "a conditional node's body",
            () if self.has_conditions(graph) => "a graph with conditional handles",
            () => return Ok(()),
        };
        refuse(
            Code::NOT_SUPPORTED,
            format!("{what} can be neither a clone nor a child"),
        )
    }

    /// Whether a graph has conditions, or a conditional node in it or in one within it.
    fn has_conditions(&self, graph: GraphHandle) -> bool {
        let graph = &self.graphs.graphs[&graph];
        let is_conditional = |node| match self.graphs.nodes[node].action.task {
            Task::Conditional(_) => true,
            Task::Child(child) => self.has_conditions(child),
            _ => false,
        };
        !graph.conditions.is_empty() || graph.nodes.iter().any(is_conditional)
    }

    pub(super) fn plan_conditional(&mut self, task: &ConditionalTask) -> Result<ConditionalTask> {
        self.device_of(task.context)?;
        let (most, since) = match task.form {
            Form::CU_GRAPH_COND_TYPE_IF if task.size == 2 => (2, Version::new(12, 8)),
            Form::CU_GRAPH_COND_TYPE_IF => (2, Version::new(12, 3)),
            Form::CU_GRAPH_COND_TYPE_WHILE => (1, Version::new(12, 3)),
            Form::CU_GRAPH_COND_TYPE_SWITCH if task.size > MOST_BODIES => {
                return Err(self.unsupported("a switch over the limit of 65536 bodies"));
            }
            Form::CU_GRAPH_COND_TYPE_SWITCH => (MOST_BODIES, Version::new(12, 8)),
            other => return refuse(Code::INVALID_VALUE, format!("{other:?} is no type of node")),
        };
        let cause = match self.declaration(task.handle) {
            _ if !(1..=most).contains(&task.size) => {
                format!("{:?} cannot have {} bodies", task.form, task.size)
            }
            _ if self.config.driver_version() < since => {
                format!("such a node needs a driver for CUDA {since} or later")
            }
            None => format!("{:#x} is no conditional handle", task.handle),
            Some(made) if made.context != task.context => "the handle is another context's".into(),
            Some(_) => return Ok(task.clone()),
        };
        refuse(Code::INVALID_VALUE, cause)
    }

    /// Gives a node that is about to be added its bodies.
    pub(super) fn open_bodies(
        &mut self,
        graph: GraphHandle,
        task: &mut ConditionalTask,
    ) -> Result<()> {
        let owner = self.declaration(task.handle).map(|made| made.graph);
        if owner != Some(self.root_of(graph)) {
            return refuse(Code::INVALID_VALUE, "the handle was made for another graph");
        }
        if self.is_in_use(task.handle) {
            return refuse(Code::INVALID_VALUE, "the handle already has a node");
        }
        self.check_levels(graph, 1)?;
        let body = |_| {
            let body = self.open_graph(ReleaseRule::None);
            let made = entry(&mut self.graphs.graphs, body);
            (made.parent, made.is_body) = (Some(graph), true);
            body
        };
        task.bodies = (0..task.size).map(body).collect();
        Ok(())
    }

    pub(super) fn tie_condition(&mut self, handle: u64, node: NodeHandle) {
        entry(&mut self.graphs.conditions.all, handle).node = Some(node);
    }

    /// Fails if a handle has no node.
    pub(super) fn require_used_conditions(&self, graph: GraphHandle) -> Result<()> {
        let mut all = self.graphs.graphs[&graph].conditions.iter();
        all.find(|made| !self.is_in_use(made.handle))
            .map_or(Ok(()), |unused| {
                let site = unused.made.site("made");
                refuse(
                    Code::INVALID_VALUE,
                    format!("a conditional handle has no node ({site})"),
                )
            })
    }

    /// Gives the conditions of a launch that is starting their first values.
    pub(in crate::emulator) fn reset_conditions(&mut self, declarations: &[Arc<Declaration>]) {
        for made in declarations {
            let condition = entry(&mut self.graphs.conditions.all, made.handle);
            (condition.setter, condition.test) = (None, None);
            condition.is_defined = made.default.is_some();
            if let Some(value) = made.default {
                *condition.value.get_mut() = value;
            }
        }
    }

    /// Serves a kernel's `cudaGraphSetConditional`, and says whether it may use that handle.
    pub(in crate::emulator) fn set_condition(
        &self,
        context: ContextHandle,
        handle: u64,
        value: u32,
    ) -> bool {
        let is_own =
            (self.declaration(handle)).is_some_and(|made| self.owner_for(made.context) == context);
        if is_own {
            self.graphs.conditions.all[&handle]
                .value
                .store(value, Relaxed);
        }
        is_own
    }

    /// Judges a kernel that has set a condition, and has ended.
    pub(in crate::emulator) fn note_setter(&mut self, handle: u64, by: &OpRef) {
        let Some(condition) = self.graphs.conditions.all.get_mut(&handle) else {
            return;
        };
        condition.is_defined = true;
        let is_unordered =
            |other: &OpRef| !(other.done()).is_some_and(|done| by.ended().clock.covers(done.epoch));
        let setter = condition.setter.replace(by.clone()).filter(is_unordered);
        let test = condition
            .test
            .clone()
            .filter(|(test, _)| is_unordered(test));
        if let Some(other) = setter {
            let label = &other.ended().label;
            let origin = label.node.as_deref().unwrap_or(&label.origin);
            self.report_unordered(by, "another kernel sets it", *origin);
        }
        if let Some((_, node)) = test {
            self.report_unordered(by, "its node tests it", node);
        }
    }

    fn report_unordered(&mut self, setter: &OpRef, rival: &str, other: CallOrigin) {
        if !self.checks_races() {
            return;
        }
        let label = &setter.ended().label;
        let kernel = label.activity.kernel().unwrap_or_default();
        let message = format!("kernel `{kernel}` sets a condition while {rival}, in no set order");
        let finding = Finding::new(Kind::StreamRace, message)
            .at(label.node.as_deref().unwrap_or(&label.origin).site("added"))
            .at(other.site("added"))
            .help("make one node depend on the other");
        self.report(finding);
    }

    /// The value of a condition, for the first operation of a work queue. `test` stands for this.
    fn test_condition(&mut self, work_queue: WorkQueue, decision: &Decision, test: OpRef) -> u32 {
        let clock = self.queues.clock_of_head(work_queue.id);
        let condition = entry(&mut self.graphs.conditions.all, decision.handle);
        condition.test = Some((test, *decision.node));
        let (value, setter) = (*condition.value.get_mut(), condition.setter.clone());
        if !condition.is_defined && self.checks_races() {
            let message = "a conditional node tests a condition that this launch has not set";
            let finding = Finding::new(Kind::UninitializedRead, message)
                .at(decision.node.site("added"))
                .help("set it in a kernel that the node depends on, or give the handle a default value with the flag ASSIGN_DEFAULT");
            self.report(finding);
        }
        if let Some(setter) = setter.filter(|setter| !clock.covers(setter.ended().epoch)) {
            self.report_unordered(&setter, "its node tests it", *decision.node);
        }
        value
    }

    /// Gives a conditional node, which is first in its work queue, its turn. Says whether that has
    /// used up a time slice.
    pub(in crate::emulator) fn decide(
        &mut self,
        work_queue: WorkQueue,
        mut decision: Box<Decision>,
        counts_to_hang: bool,
    ) -> bool {
        decision.rounds += 1;
        decision.awaited_rounds += u64::from(counts_to_hang);
        let budget = self.config.hang_budget.div_ceil(INSTRUCTIONS_PER_ROUND);
        if decision.awaited_rounds > budget.max(1) {
            if !decision.stall.may_end_through_host(self) {
                let rounds = decision.rounds - 1;
                let message = format!("a WHILE node has run its body {rounds} times, and goes on");
                let finding = Finding::new(Kind::Hang, message)
                    .at(decision.node.site("added"))
                    .help("set its condition to 0 in the body; if the loop is only long, raise `hang_budget` or CUDA_MOCK_HANG_BUDGET");
                self.lose_device(work_queue.device, Code::LAUNCH_TIMEOUT, finding);
                return false;
            }
            decision.awaited_rounds = 0;
        }
        let has_yielded = decision.rounds.is_multiple_of(ROUNDS_PER_SLICE);
        self.prolong_head(work_queue, |state, after| {
            let first = state.branch(work_queue, &mut decision.branches);
            let test = state.enqueue(first, Work::Marker, after, Some(decision.node.clone()));
            let value = state.test_condition(work_queue, &decision, test.clone());
            let Some(body) = decision.body_for(value) else {
                return (OpRefs::from_iter([test]), Work::Marker);
            };
            let ends = state.queue_plan(&body, work_queue, &[test], &mut decision.branches);
            decision.branches.release();
            match decision.form {
                Form::CU_GRAPH_COND_TYPE_WHILE => (ends, Work::Decide(decision)),
                _ => (ends, Work::Marker),
            }
        });
        has_yielded
    }
}

impl Emulator {
    /// `cuGraphConditionalHandleCreate`.
    pub fn create_condition(
        &self,
        graph: GraphHandle,
        context: ContextHandle,
        value: u32,
        flags: u32,
    ) -> Result<u64> {
        self.acquire(export!(cuGraphConditionalHandleCreate), |call| {
            call.graph(graph)?;
            valid(flags <= ASSIGN_DEFAULT)?;
            call.device_of(context)?;
            let (graph, made) = (call.root_of(graph), call.origin);
            let conditions = &mut call.graphs.conditions;
            if conditions.all.len() > 2 * conditions.survivors {
                (conditions.all).retain(|_, condition| condition.declaration.strong_count() > 0);
                conditions.survivors = conditions.all.len();
            }
            let handle = HANDLES + conditions.made;
            conditions.made += 1;
            let declaration = Arc::new(Declaration {
                handle,
                graph,
                context,
                default: (flags == ASSIGN_DEFAULT).then_some(value),
                made,
            });
            let condition = Condition {
                declaration: Arc::downgrade(&declaration),
                value: AtomicU32::new(0),
                is_defined: false,
                node: None,
                setter: None,
                test: None,
            };
            conditions.all.insert(handle, condition);
            call.graph(graph)?.conditions.push(declaration);
            Ok(handle)
        })
    }

    /// A conditional node's bodies. This is no call of its own.
    pub fn bodies_of(&self, node: NodeHandle) -> Option<*const GraphHandle> {
        match &self.lock().graphs.nodes.get(&node)?.action.task {
            Task::Conditional(task) => Some(task.bodies.as_ptr()),
            _ => None,
        }
    }
}
