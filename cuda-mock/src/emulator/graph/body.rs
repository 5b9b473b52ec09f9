//! What a conditional node's body may hold. The driver takes any node, and refuses at instantiation.

use cuda_driver::driver::{ContextHandle, GraphHandle, NodeHandle, Place};
use cuda_driver::sys::CUgraphInstantiateResult as Outcome;
use cuda_driver::{Code, Error};

use super::executable::{Plan, PlanNode};
use super::task::Task;
use crate::emulator::{Emulator, State};

const WRONG_KIND: Outcome = Outcome::CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED;
const WRONG_CONTEXT: Outcome = Outcome::CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED;
const UNEXPLAINED: Outcome = Outcome::CUDA_GRAPH_INSTANTIATE_ERROR;

/// A node that a body may not have.
pub(super) struct Misfit {
    pub(super) error: Error,
    outcome: Outcome,
    node: NodeHandle,
}

impl State {
    pub(super) fn check_bodies(&self, plan: &Plan) -> Result<(), Misfit> {
        self.check_within(plan, None)
    }

    /// `context` is that of the conditional node that the plan is within.
    fn check_within(&self, plan: &Plan, context: Option<ContextHandle>) -> Result<(), Misfit> {
        for step in &plan.steps {
            if let Some((outcome, what)) = context.and_then(|context| self.fault_of(step, context))
            {
                let site = step.action.origin.site("added");
                let cause = format!("a conditional node's body cannot have {what} ({site})");
                return Err(Misfit {
                    error: Error::from(Code::INVALID_VALUE).because(cause),
                    outcome,
                    node: step.node,
                });
            }
            let context = step.action.task.context().or(context);
            (step.inner_plans()).try_for_each(|inner| self.check_within(inner, context))?;
        }
        Ok(())
    }

    fn fault_of(&self, step: &PlanNode, context: ContextHandle) -> Option<(Outcome, String)> {
        let action = &step.action;
        let is_array = |place| matches!(place, Place::Array(_));
        let is_foreign = self.context_of(action) != Some(context);
        let (outcome, what) = match &action.task {
            Task::Copy(copy) if is_array(copy.to.place) || is_array(copy.from.place) => {
                (WRONG_KIND, "a copy of an array")
            }
            Task::Copy(_) if action.work.iter().any(|work| self.copies_movable(work)) => {
                (WRONG_CONTEXT, "a copy of pageable or managed memory")
            }
            Task::Conditional(_) if is_foreign => (UNEXPLAINED, "a node of another context"),
            Task::Kernel(_) | Task::Fill(..) if is_foreign => {
                (WRONG_CONTEXT, "a node of another context")
            }
            Task::Kernel(_) | Task::Copy(_) | Task::Fill(..) => return None,
            Task::Empty | Task::Child(_) | Task::Conditional(_) => return None,
            other => return Some((WRONG_KIND, format!("a node of type {:?}", other.kind()))),
        };
        Some((outcome, what.into()))
    }
}

impl Emulator {
    /// What `cuGraphInstantiateWithParams` tells of a graph that it has refused for an invalid
    /// value, and the node that it blames. This is no call of its own.
    pub fn explain_instantiation(&self, graph: GraphHandle) -> (Outcome, Option<NodeHandle>) {
        let state = self.lock();
        if !state.graphs.graphs.contains_key(&graph) {
            return (UNEXPLAINED, None);
        }
        if state.require_used_conditions(graph).is_err() {
            return (
                Outcome::CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED,
                None,
            );
        }
        let plan = state.graphs.snapshot(graph).ok();
        match plan.and_then(|plan| state.check_bodies(&plan).err()) {
            Some(misfit) if misfit.outcome != UNEXPLAINED => (misfit.outcome, Some(misfit.node)),
            _ => (UNEXPLAINED, None),
        }
    }
}
