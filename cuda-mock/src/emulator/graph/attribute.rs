//! The attributes of kernel nodes.

use std::collections::BTreeMap;

use cuda_driver::driver::{LaunchConfig, NodeHandle};
use cuda_driver::sys::{CUlaunchAttributeID as Id, CUlaunchAttributeValue as Value};
use cuda_driver::{Code, Result};

use super::task::{Action, Task};
use crate::Profile;
use crate::emulator::launch::hint::check_hint;
use crate::emulator::work::Work;
use crate::emulator::{Emulator, State, valid};

/// The start of C's `CUkernelNodeAttrValue`, which is all of it in every driver.
pub type AttributeValue = [u32; 8];

/// The attributes that are only to be read back, by id.
pub(super) type Hints = BTreeMap<u32, AttributeValue>;

fn value_of(words: &[u32]) -> AttributeValue {
    std::array::from_fn(|index| words.get(index).copied().unwrap_or(0))
}

fn as_union(value: AttributeValue) -> Value {
    let bytes = value.map(u32::to_ne_bytes);
    let byte = |index: usize| bytes.as_flattened().get(index).copied().unwrap_or(0) as _;
    Value {
        pad: std::array::from_fn(byte),
    }
}

fn has_preferred_clusters(card: &Profile) -> bool {
    card.architecture() >= 100
}

impl State {
    fn card_of(&self, action: &Action) -> Profile {
        let context = action
            .task
            .context()
            .and_then(|context| self.contexts.get(&context));
        self.card(context.map_or(0, |context| context.device))
            .clone()
    }

    fn kernel_node(&mut self, node: NodeHandle) -> Result<(Action, LaunchConfig)> {
        let action = &self.node(node)?.action;
        match action.task {
            Task::Kernel(kernel) => Ok((action.clone(), kernel.config)),
            _ => Err(Code::INVALID_VALUE.into()),
        }
    }

    /// Checks the node's launch again, with other options.
    fn set_options(&mut self, node: NodeHandle, config: LaunchConfig, hints: Hints) -> Result<()> {
        let (mut old, _) = self.kernel_node(node)?;
        if let Task::Kernel(kernel) = &mut old.task {
            kernel.config = config;
        }
        let mut action = self.plan(&old.task)?;
        action.hints = hints;
        // It keeps the views and parts that it was made with.
        if let ([Work::Kernel(new)], [Work::Kernel(old)]) = (&mut *action.work, &*old.work) {
            new.launch.is_confined = old.launch.is_confined;
            (new.resources.confinement).clone_from(&old.resources.confinement);
        }
        self.node(node)?.action = action;
        Ok(())
    }
}

impl Emulator {
    /// `cuGraphKernelNodeGetAttribute`.
    pub fn node_attribute(&self, node: NodeHandle, id: Id) -> Result<AttributeValue> {
        self.call(export!(cuGraphKernelNodeGetAttribute), |call| {
            let (action, config) = call.kernel_node(node)?;
            call.config.require_known(id)?;
            let card = call.card_of(&action);
            let default = match id {
                Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => value_of(&[config.cooperative.into()]),
                Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => {
                    let asked = config.priority.unwrap_or(0);
                    value_of(&[card.clamp_priority(asked) as u32])
                }
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                    value_of(&config.cluster.map_or([0; 3], Into::into))
                }
                Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP => value_of(&[0x100]),
                Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
                | Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
                | Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN
                | Id::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE
                | Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => value_of(&[]),
                Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION
                    if has_preferred_clusters(&card) =>
                {
                    value_of(&[])
                }
                _ => return Err(Code::INVALID_VALUE.into()),
            };
            Ok(action.hints.get(&id.0).copied().unwrap_or(default))
        })
    }

    /// `cuGraphKernelNodeSetAttribute`.
    pub fn set_node_attribute(
        &self,
        node: NodeHandle,
        id: Id,
        value: AttributeValue,
    ) -> Result<()> {
        self.call(export!(cuGraphKernelNodeSetAttribute), |call| {
            let (action, mut config) = call.kernel_node(node)?;
            call.config.require_known(id)?;
            let card = call.card_of(&action);
            let (mut hints, [x, y, z, ..]) = (action.hints.clone(), value);
            // Unlike a launch, a node takes any policy.
            if id != Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE {
                // SAFETY: every byte of it is initialised.
                unsafe { check_hint(&card, id, &as_union(value))? };
            }
            let mut hint = |words: &[u32]| _ = hints.insert(id.0, value_of(words));
            match id {
                Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                    config.cooperative = x != 0;
                    hint(&[x])
                }
                Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => config.priority = Some(x as i32),
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                    config.cluster = Some([x, y, z].into())
                }
                Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => hint(&value[..7]),
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
                | Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN
                | Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => hint(&[x]),
                Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP => hint(&[x & 0xffff]),
                Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION
                    if has_preferred_clusters(&card) =>
                {
                    hint(&[x, y, z])
                }
                // It cannot be read back.
                Id::CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING => {}
                Id::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE => {
                    return Err(call.unsupported("kernel nodes that the device updates"));
                }
                _ => valid(false)?,
            }
            call.set_options(node, config, hints)
        })
    }

    /// `cuGraphKernelNodeCopyAttributes`.
    pub fn copy_node_attributes(&self, to: NodeHandle, from: NodeHandle) -> Result<()> {
        self.call(export!(cuGraphKernelNodeCopyAttributes), |call| {
            let ((old, mut config), (source, options)) =
                (call.kernel_node(to)?, call.kernel_node(from)?);
            valid(old.task.context() == source.task.context())?;
            (config.cooperative, config.cluster, config.priority) =
                (options.cooperative, options.cluster, options.priority);
            let copied = call.set_options(to, config, source.hints.clone());
            copied.or_else(|error| match error.code() {
                Some(Code::INVALID_CLUSTER_SIZE) => valid(false),
                _ => Err(error),
            })
        })
    }
}
