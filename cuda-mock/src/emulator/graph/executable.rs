//! Executables: snapshots of graphs.

use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_driver::driver::*;
use cuda_driver::{Code, Error, Result};

use super::task::{Action, Task};
use super::{Declaration, EdgeData, Tables};
use crate::emulator::check::{ReleaseRule, ResourceKind};
use crate::emulator::work::{OpRef, UserData, Work};
use crate::emulator::{Emulator, State, ensure, entry, valid};

const DEVICE_LAUNCH: ExecutableFlags = ExecutableFlags::from_bits(0x04);

pub(super) struct Executable {
    pub(super) plan: Arc<Plan>,
    pub(super) flags: ExecutableFlags,
    /// The end of its latest launch.
    pub(super) last_launch: Option<OpRef>,
}

/// A graph as it was.
#[derive(Clone)]
pub(super) struct Plan {
    /// In the order of their nodes.
    pub(super) steps: Vec<PlanNode>,
    /// The indices of the steps, each after those that it waits for.
    pub(super) order: Vec<usize>,
    /// Those of the steps that no other waits for, the latest first.
    pub(super) ends: Vec<usize>,
    pub(super) ids_taken: usize,
    pub(super) kept: Vec<Arc<UserData>>,
    pub(super) conditions: Vec<Arc<Declaration>>,
}

#[derive(Clone)]
pub(super) struct PlanNode {
    pub(super) node: NodeHandle,
    pub(super) id: usize,
    pub(super) action: Action,
    pub(super) after: Vec<(usize, EdgeData)>,
    pub(super) child: Option<Plan>,
    /// Those of a conditional node, which launches that are under way share.
    pub(super) bodies: Vec<Arc<Plan>>,
    pub(super) is_enabled: bool,
}

impl PlanNode {
    pub(super) fn inner_plans(&self) -> impl Iterator<Item = &Plan> {
        self.child.iter().chain(self.bodies.iter().map(Arc::as_ref))
    }
}

impl Plan {
    /// The step of a node of this graph, or of one within it.
    pub(super) fn step(&mut self, node: NodeHandle) -> Option<&mut PlanNode> {
        match self.steps.binary_search_by_key(&node, |step| step.node) {
            Ok(index) => Some(&mut self.steps[index]),
            Err(_) => self
                .steps
                .iter_mut()
                .flat_map(|step| {
                    step.child
                        .iter_mut()
                        .chain(step.bodies.iter_mut().map(Arc::make_mut))
                })
                .find_map(|inner| inner.step(node)),
        }
    }
}

impl Tables {
    /// Fails if the graph has a cycle.
    pub(super) fn snapshot(&self, graph: GraphHandle) -> Result<Plan> {
        let graph = &self.graphs[&graph];
        let indices: BTreeMap<_, _> = graph.nodes.iter().copied().zip(0..).collect();
        let step = |&handle| {
            let node = &self.nodes[&handle];
            let after = node
                .incoming
                .iter()
                .map(|edge| (indices[&edge.from], edge.data));
            Ok(PlanNode {
                node: handle,
                id: node.id,
                action: node.action.clone(),
                after: after.collect(),
                child: match node.action.task {
                    Task::Child(child) => Some(self.snapshot(child)?),
                    _ => None,
                },
                bodies: match &node.action.task {
                    Task::Conditional(task) => task
                        .bodies
                        .iter()
                        .map(|&body| self.snapshot(body).map(Arc::new))
                        .collect::<Result<_>>()?,
                    _ => Vec::new(),
                },
                is_enabled: true,
            })
        };
        let steps = graph.nodes.iter().map(step).collect::<Result<Vec<_>>>()?;

        let mut unmet = Vec::from_iter(steps.iter().map(|step| step.after.len()));
        let mut order = Vec::from_iter((0..steps.len()).filter(|&index| unmet[index] == 0));
        for done in 0..steps.len() {
            let Some(&index) = order.get(done) else {
                return Err(Error::from(Code::INVALID_VALUE).because("the graph has a cycle"));
            };
            for edge in &self.nodes[&steps[index].node].outgoing {
                let later = indices[&edge.to];
                unmet[later] -= 1;
                order.extend((unmet[later] == 0).then_some(later));
            }
        }
        let is_end = |&index: &usize| self.nodes[&steps[index].node].outgoing.is_empty();
        let ends = (0..steps.len()).rev().filter(is_end).collect();
        Ok(Plan {
            steps,
            order,
            ends,
            ids_taken: graph.ids_taken,
            kept: graph.references.user_data(),
            conditions: graph.conditions.clone(),
        })
    }
}

impl State {
    pub(super) fn executable(&mut self, executable: ExecutableHandle) -> Result<&mut Executable> {
        self.require(ResourceKind::Executable, executable.bits())?;
        Ok(entry(&mut self.graphs.executables, executable))
    }

    pub(super) fn step_of(
        &mut self,
        executable: ExecutableHandle,
        node: NodeHandle,
    ) -> Result<&mut PlanNode> {
        self.node(node)?;
        let step = Arc::make_mut(&mut self.executable(executable)?.plan).step(node);
        step.ok_or_else(|| {
            Error::from(Code::INVALID_VALUE).because("the node is not in the executable")
        })
    }

    pub(in crate::emulator) fn remove_executable(&mut self, executable: ExecutableHandle) {
        self.graphs.executables.remove(&executable);
    }

    /// The switch of a node that has one.
    pub(super) fn enabled(
        &mut self,
        executable: ExecutableHandle,
        node: NodeHandle,
    ) -> Result<&mut bool> {
        let step = self.step_of(executable, node)?;
        let kinds = [NodeKind::KERNEL, NodeKind::MEMCPY, NodeKind::MEMSET];
        valid(kinds.contains(&step.action.task.kind())).map(|()| &mut step.is_enabled)
    }

    /// A graph with memory nodes or conditional ones has one executable at a time.
    pub(super) fn require_instantiable(&mut self, graph: GraphHandle) -> Result<()> {
        let other_access = self.graph(graph)?.executable;
        let has_other_access = other_access
            .is_some_and(|other_access| self.graphs.executables.contains_key(&other_access));
        ensure(!has_other_access, Code::NOT_SUPPORTED)
    }

    pub(super) fn open_executable(
        &mut self,
        graph: GraphHandle,
        flags: ExecutableFlags,
    ) -> Result<ExecutableHandle> {
        let known = ExecutableFlags::AUTO_FREE_ON_LAUNCH | ExecutableFlags::USE_NODE_PRIORITY;
        self.config.require_known(flags)?;
        valid((known | DEVICE_LAUNCH).contains(flags))?;
        valid(!flags.contains(DEVICE_LAUNCH | ExecutableFlags::AUTO_FREE_ON_LAUNCH))?;
        let (context, _) = self.current()?;
        self.graph(graph)?;

        if flags.contains(DEVICE_LAUNCH) {
            return Err(self.unsupported("graphs that the device launches"));
        }
        ensure(self.graph(graph)?.parent.is_none(), Code::NOT_SUPPORTED)?;
        self.require_used_conditions(graph)?;
        self.require_instantiable(graph)?;
        let plan = Arc::new(self.graphs.snapshot(graph)?);
        self.require_live_parts(&plan)?;
        self.require_ranges(&plan)?;
        self.check_bodies(&plan).map_err(|misfit| misfit.error)?;
        (plan.actions().into_iter()).try_for_each(|action| self.require_room_for(action))?;
        let handle = ExecutableHandle::from_bits(self.open(
            ResourceKind::Executable,
            ReleaseRule::Release,
            Some(context),
        ));
        self.graphs.executables.insert(
            handle,
            Executable {
                plan,
                flags,
                last_launch: None,
            },
        );
        let graph = entry(&mut self.graphs.graphs, graph);
        if graph.has_memory_nodes || !graph.conditions.is_empty() {
            graph.executable = Some(handle);
        }
        Ok(handle)
    }
}

impl Emulator {
    /// `cuGraphExecGetFlags`, which tells of only one.
    pub fn executable_flags(&self, executable: ExecutableHandle) -> Result<ExecutableFlags> {
        self.call(export!(cuGraphExecGetFlags), |call| {
            let flags = call.executable(executable)?.flags.bits();
            Ok(ExecutableFlags::from_bits(
                flags & ExecutableFlags::AUTO_FREE_ON_LAUNCH.bits(),
            ))
        })
    }

    /// `cuGraphNodeGetEnabled`.
    pub fn is_enabled(&self, executable: ExecutableHandle, node: NodeHandle) -> Result<bool> {
        self.call(export!(cuGraphNodeGetEnabled), |call| {
            call.enabled(executable, node).copied()
        })
    }

    /// `cuGraphUpload`, which here only takes its place in the order.
    pub fn upload_graph(&self, executable: ExecutableHandle, stream: StreamHandle) -> Result<()> {
        self.call(export!(cuGraphUpload), |call| {
            let last_launch = call.executable(executable)?.last_launch.clone();
            let work_queue = call.work_queue(stream)?;
            call.submit_after(work_queue, Work::Marker, last_launch, false)
                .map(drop)
        })
    }
}
