//! Launching an executable. Each branch has a work queue of its own, so the seed orders them.

use std::sync::Arc;

use cuda_driver::Result;
use cuda_driver::driver::{ExecutableFlags, ExecutableHandle, StreamHandle};

use super::executable::{Plan, PlanNode};
use super::task::{Action, Task};
use super::{Decision, PROGRAMMATIC};
use crate::emulator::check::ResourceKind;
use crate::emulator::gate::Call;
use crate::emulator::stream::stream_of;
use crate::emulator::work::{OpRef, OpRefs, Work, WorkQueue};
use crate::emulator::{State, entry};

/// A stream's launches follow one another, so they can share work queues. That keeps the busy ones few.
#[derive(Clone, Default)]
pub(super) struct Branches {
    unused: Vec<WorkQueue>,
    used: Vec<WorkQueue>,
}

impl Branches {
    /// Frees the used ones for work that follows all that is on them.
    pub(super) fn release(&mut self) {
        self.unused.append(&mut self.used);
    }
}

impl PlanNode {
    /// The actions that a launch may run for it, each after those that it waits for.
    fn actions(&self) -> Vec<&Action> {
        match &self.child {
            Some(child) => child.actions(),
            None => {
                let bodies = self.bodies.iter().flat_map(|body| body.actions());
                self.is_enabled
                    .then_some(&self.action)
                    .into_iter()
                    .chain(bodies)
                    .collect()
            }
        }
    }
}

impl Plan {
    pub(super) fn actions(&self) -> Vec<&Action> {
        self.order
            .iter()
            .flat_map(|&index| self.steps[index].actions())
            .collect()
    }
}

impl State {
    /// Fails if a kernel's module, an event or a context has ended since it was named.
    pub(super) fn require_live_parts(&mut self, plan: &Plan) -> Result<()> {
        for Action { task, .. } in plan.actions() {
            match task {
                Task::Kernel(kernel) => {
                    self.require(ResourceKind::Function, kernel.function.bits())?
                }
                Task::Record(event) | Task::Wait(event) => {
                    self.require(ResourceKind::Event, event.bits())?
                }
                _ => {}
            }
            task.context()
                .map(|context| self.device_of(context))
                .transpose()?;
        }
        Ok(())
    }

    /// Fails if a kernel's clusters are too large for its context.
    pub(super) fn require_room_for(&mut self, action: &Action) -> Result<()> {
        match (&action.task, &*action.work) {
            (Task::Kernel(kernel), [Work::Kernel(run)]) if run.launch.cluster.is_some() => {
                let (_, entry) = self.function_of(kernel.function, kernel.context)?;
                entry.require_room(run.launch.cluster)
            }
            _ => Ok(()),
        }
    }

    /// Fails if a copy or a fill does not fit its memory, which may have ended since it was named.
    pub(super) fn require_ranges(&mut self, plan: &Plan) -> Result<()> {
        let mut tasks = plan.actions().into_iter().map(|action| &action.task);
        tasks.try_for_each(|task| match task {
            Task::Copy(_) | Task::Fill(..) => {
                self.without_parts(|state| state.plan(task)).map(drop)
            }
            _ => Ok(()),
        })
    }

    /// Fails if a batch names an address with no memory. What comes before that batch still runs.
    fn cut_at_bad_word(&mut self, plan: &mut Arc<Plan>) -> Result<()> {
        for (place, &index) in plan.order.iter().enumerate() {
            let actions = plan.steps[index].actions();
            let checked = actions
                .iter()
                .flat_map(|action| &action.work)
                .try_for_each(|work| self.require_word_of(work));
            if checked.is_err() {
                Arc::make_mut(plan).order.truncate(place);
                return checked;
            }
        }
        Ok(())
    }

    /// A work queue that this launch has not used.
    pub(super) fn branch(&mut self, like: WorkQueue, branches: &mut Branches) -> WorkQueue {
        let unused = &mut branches.unused;
        let index = unused
            .iter()
            .rposition(|work_queue| work_queue.home == like.home);
        let work_queue = index
            .map(|index| unused.swap_remove(index))
            .unwrap_or_else(|| self.queues.new_work_queue(like));
        branches.used.push(work_queue);
        work_queue
    }

    /// Queues a plan behind `start`, and returns what its end waits for.
    pub(super) fn queue_plan(
        &mut self,
        plan: &Plan,
        stream: WorkQueue,
        start: &[OpRef],
        branches: &mut Branches,
    ) -> OpRefs {
        let mut op_refs = vec![OpRef::default(); plan.steps.len()];
        // The work queue of each step, until a later one goes on in it.
        let mut open: Vec<Option<WorkQueue>> = vec![None; plan.steps.len()];
        for &index in &plan.order {
            let step = &plan.steps[index];
            let context = step.action.task.context().filter(|_| step.is_enabled);
            let context = context.map_or(stream.context, |home| self.owner_for(home));
            let device = self.contexts[&context].device;
            let home = if context == stream.context {
                stream.home
            } else {
                context
            };
            let mut earlier = step.after.iter().map(|&(earlier, _)| earlier);
            let behind = |is_overlapped| {
                let edges = step.after.iter();
                let edges = edges.filter(move |(_, data)| (*data == PROGRAMMATIC) == is_overlapped);
                edges.map(|&(earlier, _)| op_refs[earlier].clone())
            };
            let overlapped = behind(true).count();
            let after = match step.after.is_empty() {
                true => start.into(),
                false => behind(true).chain(behind(false)).collect(),
            };
            let work_queue = earlier
                .find_map(|earlier| {
                    open[earlier].take_if(|work_queue| work_queue.context == context)
                })
                .unwrap_or_else(|| {
                    self.branch(
                        WorkQueue {
                            context,
                            home,
                            device,
                            ..stream
                        },
                        branches,
                    )
                });
            (op_refs[index], open[index]) = (
                self.queue_step(step, work_queue, after, branches),
                Some(work_queue),
            );
            self.queues.allow_overlap(work_queue.id, overlapped);
        }
        let ends = open
            .iter()
            .zip(op_refs)
            .filter(|(work_queue, _)| work_queue.is_some());
        ends.map(|(_, op_ref)| op_ref)
            .chain(start.iter().cloned())
            .collect()
    }

    fn queue_step(
        &mut self,
        step: &PlanNode,
        work_queue: WorkQueue,
        mut after: OpRefs,
        branches: &mut Branches,
    ) -> OpRef {
        let mut work = if step.is_enabled {
            step.action.work.clone()
        } else {
            Vec::new()
        };
        match (&step.child, &step.action.task) {
            (Some(child), _) => after = self.queue_plan(child, work_queue, &after, branches),
            (_, Task::Wait(event)) => {
                self.follow_shared_event(*event);
                after.extend(self.events[event].record.clone());
            }
            (_, Task::Conditional(task)) => {
                let decision = Decision::new(task, &step.bodies, step.action.origin.clone());
                work.push(Work::Decide(Box::new(decision)));
            }
            (_, Task::Record(event)) => work.push(self.work_of_record(*event)),
            (_, Task::Allocate(_, _, address)) => work.push(Work::Allocate(address.as_raw())),
            (_, Task::Free(address)) => work.push(Work::Free(address.as_raw())),
            _ => {}
        }
        let last = work.pop().unwrap_or(Work::Marker);
        let node = || Some(step.action.origin.clone());
        for work in work {
            after = OpRefs::from_iter([self.enqueue(work_queue, work, after, node())]);
        }
        let op_ref = self.enqueue(work_queue, last, after, node());
        if let Task::Record(event) = step.action.task {
            self.captures.forget_record(event);
            self.set_record(event, work_queue, op_ref.clone());
        }
        op_ref
    }
}

impl Call<'_> {
    pub(super) fn replay(&mut self, handle: ExecutableHandle, stream: StreamHandle) -> Result<()> {
        let executable = self.executable(handle)?;
        let (mut plan, last_launch) = (executable.plan.clone(), executable.last_launch.clone());
        let frees_first = executable
            .flags
            .contains(ExecutableFlags::AUTO_FREE_ON_LAUNCH);
        let stream = self.work_queue(stream)?;
        self.refuse_in_capture(stream)?;
        self.require_live_parts(&plan)?;
        let outcome = self.with_blocks_allocated(|state| state.cut_at_bad_word(&mut plan));
        let tasks = Vec::from_iter(plan.actions().into_iter().map(|action| &action.task));
        self.book_memory(&tasks, frees_first)?;

        let mut start = self.predecessors(stream);
        start.extend(last_launch);
        let conditions = plan.conditions.clone();
        if !conditions.is_empty() {
            start =
                OpRefs::from_iter([self.append(stream, Work::Reset(conditions.clone()), start)]);
        }
        let mut branches = Branches {
            unused: std::mem::take(&mut entry(&mut self.streams, stream_of(stream)).branches),
            used: Vec::new(),
        };
        let ends = self.queue_plan(&plan, stream, &start, &mut branches);
        branches.release();
        entry(&mut self.streams, stream_of(stream)).branches = branches.unused;
        let end = self.append(stream, Work::Keep(plan.user_data(), conditions), ends);
        self.executable(handle)?.last_launch = Some(end);
        self.shorten_long_queues();
        outcome
    }
}
