//! Frames, calls and returns.
//!
//! Threads that make a call together share a frame: its registers, and one range of local
//! addresses. Arguments and results are copied between the frames' local memory.

use super::Notice;
use super::block::POISON;
use super::ops;
use super::registers::RegisterFile;
use super::schedule::Wait;
use super::{Affine, Block, Environment, Flow, Mask, Stop, WARP, has_avx2, window};
use crate::ir::{Code, Constant, Inst, Pointer, Signature, Slot, Span};
use crate::limit;
use crate::module::{Definition, SymbolId};
use crate::{FaultKind, Launch};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// The bytes of a block's local memory, if each thread's addresses end at `top`.
fn local_bytes(top: u32, warps: usize) -> usize {
    (top - window::LOCAL_START).next_multiple_of(8) as usize * warps * WARP
}

/// The bytes of registers and local memory that each block of a launch starts with.
pub(crate) fn first_storage(launch: &Launch) -> usize {
    let function = launch.function();
    let warps = (launch.packing.size.iter().product::<u32>() as usize).div_ceil(WARP);
    let code = function.code(!launch.portable && has_avx2());
    RegisterFile::bytes(&code.slots, warps)
        + local_bytes(window::LOCAL_START + function.frame_bytes, warps)
}

pub(crate) struct Frame {
    pub function: usize,
    pub code: Arc<Code>,
    pub registers: RegisterFile,
    pub depth: u32,
    /// Its local addresses.
    pub base: u32,
    pub top: u32,
    /// Its arguments, if the block is observed. The spans of local arrays are by address.
    pub pointers: Vec<Pointer>,
    /// The calling frame, and which of its calls this is.
    caller: (usize, usize),
}

impl Block {
    #[inline(always)]
    pub(crate) fn select_frame(&mut self, frame: usize) {
        self.frame = frame;
        self.values = self.frames[frame].registers.values.as_mut_ptr();
    }

    /// Makes a frame for `function`, and selects it.
    fn new_frame(&mut self, function: usize, launch: &Launch) {
        let code = launch.module.functions[function].code(self.avx2).clone();
        let registers = RegisterFile::new(&code.slots, self.geometry.warps);
        self.frame_storage += RegisterFile::bytes(&code.slots, self.geometry.warps);
        self.frames.push(Frame {
            function,
            code,
            registers,
            depth: 0,
            base: 0,
            top: 0,
            pointers: Vec::new(),
            caller: (0, 0),
        });
        self.set_fixed(self.frames.len() - 1, launch);
    }

    /// Selects a frame, and gives it the constants of the launch.
    fn set_fixed(&mut self, frame: usize, launch: &Launch) {
        self.select_frame(frame);
        for index in 0..self.frames[frame].code.fixed.len() {
            let (slot, constant) = self.frames[frame].code.fixed[index];
            self.set_constant(slot, constant, launch);
        }
    }

    /// Starts the selected frame with the local addresses `base..top`.
    #[inline(always)]
    fn begin_frame(&mut self, threads: &Mask, base: u32, top: u32, launch: &Launch) {
        self.frames[self.frame].base = base;
        self.set_top(top);
        for index in 0..self.frames[self.frame].code.changing.len() {
            match self.frames[self.frame].code.changing[index] {
                (slot, Constant::BlockIndex(axis)) => {
                    let index = launch.packing.block_index(axis, self.index);
                    self.set_all(slot, index.shape(), index);
                }
                (slot, constant) => self.set_constant(slot, constant, launch),
            }
        }
        let code = &self.frames[self.frame].code;
        if self.has_unwritten_local || !code.undefined.is_empty() || !code.local_arrays.is_empty() {
            self.notify(Notice::Entry(threads));
        }
    }

    #[inline(always)]
    fn set_top(&mut self, top: u32) {
        self.frames[self.frame].top = top;
        let words = (top - window::LOCAL_START).div_ceil(8) as usize * self.width();
        if self.local.len() < words {
            self.grow_local(words);
        }
    }

    #[inline(never)]
    fn grow_local(&mut self, words: usize) {
        if self.local.capacity() < words {
            // Doubling would take far more than the limit allows.
            self.local
                .reserve_exact(words + words / 8 - self.local.len());
        }
        self.local.resize(words, POISON);
    }

    /// Whether some function is twice among the running one and its callers.
    #[cold]
    fn is_in_recursion(&self) -> bool {
        let (mut frame, mut seen) = (&self.frames[self.frame], FxHashSet::default());
        while frame.depth > 0 {
            if !seen.insert(frame.function) {
                return true;
            }
            frame = &self.frames[frame.caller.0];
        }
        false
    }

    /// Fails unless the threads can have local addresses up to `top`, and so many more bytes of registers.
    fn require_stack(&mut self, top: u64, registers: usize, threads: &Mask) -> Flow {
        if limit::THREAD_LOCAL.is_passed_by(top - u64::from(window::LOCAL_START)) {
            return self.fail(threads.first_lane(), limit::THREAD_LOCAL.overflow());
        }
        let local = local_bytes(top as u32, self.geometry.warps).max(size_of_val(&*self.local));
        if limit::BLOCK_STORAGE.is_passed_by(self.frame_storage + registers + local) {
            // Hardware sizes the stack to fit, unless the calls recurse.
            let fault = match self.is_in_recursion() {
                true => limit::BLOCK_STORAGE.overflow(),
                false => limit::BLOCK_STORAGE.fault(),
            };
            return self.fail(threads.first_lane(), fault);
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn enter_kernel(&mut self, env: &mut Environment<'_>) {
        let launch = env.launch;
        let function = launch.entry().function;
        if !std::mem::replace(&mut self.knows_launch, true) {
            match self.frames.is_empty() {
                true => self.new_frame(function, launch),
                false => self.set_fixed(0, launch),
            }
            // Later packs use the results too, and may have more members than this one.
            self.activate(&{ self.geometry.threads });
            for inst in &launch.function().code(self.avx2).prologue {
                // These are pure, and so cannot stop.
                let _ = self.dispatch(inst.run, inst, env);
            }
            self.activate(&{ self.live });
        }
        self.select_frame(0);
        let top = window::LOCAL_START + launch.module.functions[function].frame_bytes;
        self.begin_frame(&{ self.live }, window::LOCAL_START, top, launch);
    }

    /// A symbol's address in its own space, or its handle.
    #[inline]
    pub(crate) fn address_of(&self, symbol: SymbolId, launch: &Launch) -> u64 {
        window::symbol(symbol, self.shared_origin(), launch)
    }

    fn set_constant(&mut self, slot: Slot, constant: Constant, launch: &Launch) {
        let kernel = launch.entry();
        let uniform = Affine::uniform;
        let value = match constant {
            Constant::Immediate(bits) => uniform(bits),
            Constant::Argument { offset, size } => {
                let bytes = launch.params.iter().skip(offset as usize).take(size.into());
                uniform(bytes.rev().fold(0, |all, &byte| all << 8 | u64::from(byte)))
            }
            Constant::Symbol(symbol) => uniform(self.address_of(symbol, launch)),
            Constant::Local(offset) => uniform((self.frames[self.frame].base + offset).into()),
            Constant::ThreadIndex(axis) => launch.packing.thread_index(axis, &self.geometry),
            Constant::Lane => launch.packing.thread_number(&self.geometry),
            Constant::BlockSize(axis) => uniform(launch.block[usize::from(axis)].into()),
            Constant::BlockIndex(axis) => launch.packing.block_index(axis, self.index),
            Constant::GridSize(axis) => uniform(launch.grid[usize::from(axis)].into()),
            Constant::ClusterSize(axis) => uniform(
                launch
                    .cluster_size()
                    .map_or(1, |c| c[usize::from(axis)].into()),
            ),
            Constant::HasClusters => uniform(launch.cluster_size().is_some().into()),
            Constant::Multiprocessors => uniform(launch.multiprocessors.max(1).into()),
            Constant::PartitionStart => {
                uniform(launch.partition.as_ref().map_or(0, |ids| ids.start).into())
            }
            Constant::PartitionSize => {
                let size = launch.partition.as_ref().map(|ids| ids.len() as u32);
                uniform(size.unwrap_or(launch.multiprocessors).max(1).into())
            }
            Constant::DynamicShared => uniform(launch.dynamic_shared.into()),
            Constant::TotalShared => {
                uniform(kernel.shared_bytes as u64 + u64::from(launch.dynamic_shared))
            }
            Constant::Workspace => uniform(if launch.cooperative {
                window::WORKSPACE
            } else {
                0
            }),
        };
        self.set_all(slot, value.shape(), value);
    }

    /// The index in `local` of a thread's first 8 bytes of a span.
    fn local_index(&self, frame: usize, span: Span) -> usize {
        (self.frames[frame].base + span.offset - window::LOCAL_START) as usize / 8 * self.width()
    }

    /// A thread's copy of a call argument or result of up to 8 bytes.
    pub(crate) fn passed(&mut self, span: Span, lane: usize) -> Option<&mut u64> {
        let index = self.local_index(self.frame, span) + lane;
        self.local.get_mut(index).filter(|_| span.size > 0)
    }

    fn pass(&mut self, threads: &Mask, from: (usize, &[Span]), to: (usize, &[Span])) {
        let width = self.width();
        self.extra_cost += u64::from(threads.count() / 8);
        for (&source, &target) in from.1.iter().zip(to.1) {
            let address = |frame: usize, span: Span| self.frames[frame].base + span.offset;
            let size = source.size.min(target.size);
            self.extra_cost += u64::from(size / 64) * self.geometry.warps as u64;
            self.notify(Notice::Passing {
                threads,
                from: address(from.0, source),
                to: address(to.0, target),
                size,
            });
            let (from, to) = (
                self.local_index(from.0, source),
                self.local_index(to.0, target),
            );
            for row in (0..size.div_ceil(8) as usize).map(|row| row * width) {
                for (warp, &word) in threads.0[..self.geometry.warps].iter().enumerate() {
                    let (from, to) = (from + row + warp * 32, to + row + warp * 32);
                    match word {
                        u32::MAX => self.local.copy_within(from..from + 32, to),
                        _ => super::bits(word)
                            .for_each(|lane| self.local[to + lane] = self.local[from + lane]),
                    }
                }
            }
        }
    }

    /// Calls the functions whose addresses are in the first source.
    pub(crate) fn call(&mut self, inst: &Inst, env: &mut Environment<'_>) -> Flow {
        let module = &env.launch.module;
        let (caller, call) = (self.frame, inst.immediate as usize);
        let signature = &module.functions[self.frames[caller].function].calls[call];
        let mut callees = Vec::new();
        let mut rest = self.active;
        while let Some((address, threads)) = self.take_alike(&mut rest, inst.sources[0]) {
            callees.push((window::callee(address, module), address, threads));
        }
        if callees
            .iter()
            .any(|(callee, ..)| matches!(callee, Definition::Builtin(_)))
        {
            env.take_turn()?;
        }
        for (callee, address, threads) in callees {
            match callee {
                Definition::Builtin(builtin) => {
                    for lane in threads.lanes() {
                        ops::call_builtin(self, builtin, signature, lane, env)?;
                    }
                    self.park(&threads, caller, self.pc + 1, Wait::Ready);
                }
                Definition::Function(function)
                    if !module.functions[function].is_kernel
                        && module.functions[function].signature.arguments.len()
                            == signature.arguments.len() =>
                {
                    self.enter(function, &threads, (call, signature), env.launch)?;
                }
                _ => return self.fail(threads.first_lane(), FaultKind::InvalidCall { address }),
            }
        }
        Err(Stop::Parked)
    }

    fn enter(
        &mut self,
        index: usize,
        threads: &Mask,
        call: (usize, &Signature),
        launch: &Launch,
    ) -> Flow {
        let (caller, function) = (self.frame, &launch.module.functions[index]);
        let base = self.frames[caller]
            .top
            .next_multiple_of(function.frame_align.max(8));
        let (top, depth) = (base + function.frame_bytes, self.frames[caller].depth + 1);
        if limit::CALL_DEPTH.is_passed_by(depth) {
            return self.fail(threads.first_lane(), limit::CALL_DEPTH.overflow());
        }
        let idle =
            (self.idle_frames.iter()).rposition(|&frame| self.frames[frame].function == index);
        let registers = match idle {
            Some(_) => 0,
            None => RegisterFile::bytes(&function.code(self.avx2).slots, self.geometry.warps),
        };
        self.require_stack(top.into(), registers, threads)?;
        match idle {
            Some(idle) => {
                let frame = self.idle_frames.swap_remove(idle);
                self.select_frame(frame);
            }
            None => self.new_frame(index, launch),
        }
        let callee = self.frame;
        (self.frames[callee].depth, self.frames[callee].caller) = (depth, (caller, call.0));
        self.begin_frame(threads, base, top, launch);
        self.select_frame(caller);
        if self.observer.is_some() {
            self.pass_pointers(call.0, callee);
        }
        self.pass(
            threads,
            (caller, &call.1.arguments),
            (callee, &function.signature.arguments),
        );
        self.park(threads, caller, self.pc + 1, Wait::Call(callee));
        self.park(threads, callee, 0, Wait::Ready);
        Ok(())
    }

    /// Returns the active threads from a device function.
    pub(crate) fn leave(&mut self, launch: &Launch) -> Flow {
        let (callee, threads) = (self.frame, self.active);
        let (caller, call) = self.frames[callee].caller;
        let function = |frame: usize| &launch.module.functions[self.frames[frame].function];
        let (from, to) = (
            &function(callee).signature.results,
            &function(caller).calls[call].results,
        );
        self.pass(&threads, (callee, from), (caller, to));
        if let Some(index) = self
            .groups
            .iter()
            .position(|group| group.wait == Wait::Call(callee))
        {
            let pc = self.groups[index].pc;
            self.leave_call(index, callee);
            self.park(&threads, caller, pc, Wait::Ready);
        }
        Err(Stop::Parked)
    }

    /// Takes the active threads out of the group that stands for a call.
    fn leave_call(&mut self, group: usize, callee: usize) {
        self.groups[group].threads = self.groups[group].threads.without(&self.active);
        if self.groups[group].threads.is_empty() {
            self.groups.swap_remove(group);
            self.idle_frames.push(callee);
        }
    }

    pub(crate) fn leave_all_calls(&mut self) {
        for index in (0..self.groups.len()).rev() {
            if let Wait::Call(callee) = self.groups[index].wait {
                self.leave_call(index, callee);
            }
        }
    }

    /// The end of the frame's local memory.
    pub(crate) fn stack_top(&self) -> u32 {
        self.frames[self.frame].top
    }

    /// Adds `size` bytes to the frame, for all its threads, and returns their address.
    pub(crate) fn allocate_local(&mut self, size: u64, align: u64) -> Flow<u64> {
        let start = u64::from(self.stack_top()).next_multiple_of(align);
        let top = start.saturating_add(size);
        self.require_stack(top, 0, &{ self.active })?;
        self.set_top(top as u32);
        self.notify(Notice::Allocation(start as u32, top as u32));
        Ok(start)
    }

    /// Gives back the frame's memory from `top` on, unless waiting threads may be using it.
    pub(crate) fn release_local(&mut self, top: u64, launch: &Launch) {
        let frame = &mut self.frames[self.frame];
        let lowest = frame.base + launch.module.functions[frame.function].frame_bytes;
        if self.waiting_span == Block::NOWHERE {
            frame.top = top.clamp(lowest.into(), frame.top.into()) as u32;
        }
    }
}
