//! A kernel's attributes, for functions and for the kernels of libraries alike.

use std::ffi::{CString, c_char};
use std::sync::Arc;

use cuda_driver::driver::{CacheConfig, FunctionHandle, ModuleHandle, ParamInfo};
use cuda_driver::{Code, DeviceAttribute, FunctionAttribute, Result};
use cuda_mock_ptx as ptx;

use super::registers::Count;
use crate::Profile;
use crate::calls::Export;
use crate::emulator::check::ResourceKind;
use crate::emulator::context::green::Partition;
use crate::emulator::launch::legacy::Prepared;
use crate::emulator::launch::occupancy::WARP;
use crate::emulator::{Emulator, State};

pub(in crate::emulator) struct Function {
    pub(in crate::emulator) module: ModuleHandle,
    index: usize,
    name: CString,
    pub(in crate::emulator) settings: Settings,
    /// Absent until a call from before `cuLaunchKernel` names it.
    pub(in crate::emulator) prepared: Option<Box<Prepared>>,
}

impl Function {
    pub(in crate::emulator) fn new(
        module: ModuleHandle,
        index: usize,
        kernel: &ptx::Kernel,
        settings: Settings,
    ) -> Self {
        Self {
            module,
            index,
            name: c_name(kernel),
            prepared: None,
            settings,
        }
    }
}

pub(in crate::emulator) fn c_name(kernel: &ptx::Kernel) -> CString {
    CString::new(kernel.name()).unwrap_or_default()
}

/// The attributes that can be set.
#[derive(Clone, Copy)]
pub(in crate::emulator) struct Settings {
    pub(in crate::emulator) max_dynamic_shared: usize,
    pub(in crate::emulator) carveout: i32,
    pub(in crate::emulator) cache_config: CacheConfig,
    pub(in crate::emulator) cluster: [u32; 3],
    pub(in crate::emulator) allows_large_clusters: bool,
    cluster_policy: i32,
}

impl Settings {
    pub(in crate::emulator) fn new(kernel: &ptx::Kernel, profile: &Profile) -> Self {
        Self {
            max_dynamic_shared: profile
                .amount(DeviceAttribute::MAX_SHARED_MEMORY_PER_BLOCK)
                .saturating_sub(kernel.shared_bytes()),
            carveout: -1,
            cache_config: CacheConfig::PREFER_NONE,

            cluster: kernel.required_cluster().unwrap_or_default(),
            allows_large_clusters: false,
            cluster_policy: 0,
        }
    }
}

/// A kernel as it would run on a device.
#[derive(Clone)]
pub(in crate::emulator) struct Entry {
    pub(in crate::emulator) code: Arc<ptx::Module>,
    pub(in crate::emulator) index: usize,
    pub(in crate::emulator) settings: Settings,
    pub(in crate::emulator) profile: Profile,
    /// The multiprocessors that it has in a green context.
    pub(in crate::emulator) partition: Option<Partition>,
}

impl Entry {
    pub(in crate::emulator) fn kernel(&self) -> &ptx::Kernel {
        &self.code.kernels()[self.index]
    }

    pub(in crate::emulator) fn param(&self, index: usize) -> Option<ParamInfo> {
        self.kernel().params().get(index).map(|param| ParamInfo {
            offset: param.offset,
            size: param.size,
        })
    }

    /// The most threads in a block that the kernel's bounds and its registers allow.
    pub(in crate::emulator) fn max_threads(&self, count: Count) -> usize {
        let warps = self.warps_by_registers(DeviceAttribute::MAX_REGISTERS_PER_BLOCK, count);
        self.declared_threads().min(warps.saturating_mul(WARP))
    }

    pub(in crate::emulator) fn declared_threads(&self) -> usize {
        let most = self.profile.amount(DeviceAttribute::MAX_THREADS_PER_BLOCK);
        self.kernel()
            .max_threads()
            .map_or(most, |declared| most.min(declared as usize))
    }

    /// The most that the limit on dynamic shared memory can be raised to.
    pub(in crate::emulator) fn most_dynamic_shared(&self) -> usize {
        self.profile
            .amount(DeviceAttribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
            .saturating_sub(self.kernel().shared_bytes())
    }

    pub(in crate::emulator) fn attribute(&self, attribute: FunctionAttribute) -> Result<i32> {
        let (kernel, settings) = (self.kernel(), &self.settings);
        let constants = self
            .code
            .variables()
            .iter()
            .filter(|variable| variable.is_const());
        Ok(match attribute {
            FunctionAttribute::MAX_THREADS_PER_BLOCK => self.max_threads(Count::Likely) as i32,
            FunctionAttribute::SHARED_SIZE_BYTES => kernel.shared_bytes() as i32,
            FunctionAttribute::CONST_SIZE_BYTES => {
                constants.map(ptx::Variable::size).sum::<usize>() as i32
            }
            FunctionAttribute::LOCAL_SIZE_BYTES => kernel.local_bytes() as i32,
            FunctionAttribute::NUM_REGS => self.registers(Count::Likely) as i32,
            FunctionAttribute::PTX_VERSION => self.code.sm() as i32,
            FunctionAttribute::BINARY_VERSION => self.profile.architecture() as i32,
            FunctionAttribute::CACHE_MODE_CA => 0,
            FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES => settings.max_dynamic_shared as i32,
            FunctionAttribute::PREFERRED_SHARED_MEMORY_CARVEOUT => settings.carveout,
            FunctionAttribute::CLUSTER_SIZE_MUST_BE_SET => kernel.needs_clusters().into(),
            FunctionAttribute::REQUIRED_CLUSTER_WIDTH => settings.cluster[0] as i32,
            FunctionAttribute::REQUIRED_CLUSTER_HEIGHT => settings.cluster[1] as i32,
            FunctionAttribute::REQUIRED_CLUSTER_DEPTH => settings.cluster[2] as i32,
            FunctionAttribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                settings.allows_large_clusters.into()
            }
            FunctionAttribute::CLUSTER_SCHEDULING_POLICY_PREFERENCE => settings.cluster_policy,
            _ => return Err(Code::INVALID_VALUE.into()),
        })
    }

    /// The settings with one attribute changed.
    pub(in crate::emulator) fn with_attribute(
        &self,
        attribute: FunctionAttribute,
        value: i32,
    ) -> Result<Settings> {
        let mut settings = self.settings;
        let (required, most) = (
            self.kernel().required_cluster(),
            self.kernel().most_cluster_blocks(),
        );
        let may_size_cluster = |axis: usize| {
            u32::try_from(value).is_ok_and(|size| {
                required.is_none_or(|required| required[axis] == size)
                    && most.is_none_or(|most| size <= most)
            })
        };
        match attribute {
            FunctionAttribute::MAX_DYNAMIC_SHARED_SIZE_BYTES if value >= 0 => {
                let most = self.most_dynamic_shared();
                if value as usize > most {
                    let reason = format!(
                        "cannot have {value} bytes of dynamic shared memory: the device's limit is {most}"
                    );
                    return self.refusal(Code::INVALID_VALUE, &reason);
                }
                settings.max_dynamic_shared = value as usize;
            }
            FunctionAttribute::PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => {
                settings.carveout = value
            }
            FunctionAttribute::REQUIRED_CLUSTER_WIDTH if may_size_cluster(0) => {
                settings.cluster[0] = value as u32
            }
            FunctionAttribute::REQUIRED_CLUSTER_HEIGHT if may_size_cluster(1) => {
                settings.cluster[1] = value as u32
            }
            FunctionAttribute::REQUIRED_CLUSTER_DEPTH if may_size_cluster(2) => {
                settings.cluster[2] = value as u32
            }
            FunctionAttribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                settings.allows_large_clusters = value != 0
            }
            FunctionAttribute::CLUSTER_SCHEDULING_POLICY_PREFERENCE if (0..=2).contains(&value) => {
                settings.cluster_policy = value
            }
            _ => return Err(Code::INVALID_VALUE.into()),
        }
        Ok(settings)
    }
}

impl State {
    /// The function, if it can be used.
    pub(in crate::emulator) fn function(&mut self, function: FunctionHandle) -> Result<Entry> {
        self.require(ResourceKind::Function, function.bits())?;
        let Function {
            module,
            index,
            settings,
            ..
        } = self.functions[&function];
        let module = &self.modules[&module];
        self.require_sound(module.device)?;
        Ok(Entry {
            code: module.code.clone(),
            index,
            settings,
            profile: self.card(module.device).clone(),
            partition: None,
        })
    }
}

impl Emulator {
    /// A function's module, and its name, which lasts as long as that.
    pub fn function_origin(
        &self,
        name: Export,
        function: FunctionHandle,
    ) -> Result<(ModuleHandle, *const c_char)> {
        self.call(name, |call| {
            call.function(function)?;
            let function = &call.functions[&function];
            Ok((function.module, function.name.as_ptr()))
        })
    }
}
