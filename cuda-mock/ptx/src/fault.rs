//! How a launch fails.

use std::fmt;

/// What stopped a launch, and where. It is the same on any number of cores.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}, {site}")]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The first thread that did it.
    pub site: Site,
}

/// A thread and the instruction it is at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// The block's index in the grid.
    pub block: [u32; 3],
    /// The thread's index in its block.
    pub thread: [u32; 3],
    /// The line of the PTX text, counted from 1.
    pub ptx_line: u32,
    /// The source file and line, where the PTX has `.loc` directives. For code that was inlined
    /// from a library, they are those of the call.
    pub source: Option<(String, u32)>,
}

/// The ways in which a launch fails.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access that no allocation holds in full.
    #[error("out-of-bounds {0}")]
    OutOfBounds(Access),
    /// An access to another block's shared memory by an instruction that cannot reach it.
    #[error("{0}, which is in another block, by an instruction for the block's own")]
    NotOwnShared(Access),
    /// An access past another block's shared memory, or to a rank that the cluster lacks.
    #[error("out-of-bounds {access}, {}", place_in_cluster(access, *blocks, *bytes))]
    #[non_exhaustive]
    OutsideCluster {
        /// The access.
        access: Access,
        /// The blocks in the cluster.
        blocks: u32,
        /// The shared memory of each.
        bytes: u32,
    },
    /// More arrivals or bytes than an `mbarrier` can count.
    #[error("{cause}")]
    BarrierOverflow {
        /// What was asked of it.
        cause: String,
    },
    /// An access at an address that is no multiple of its size.
    #[error("misaligned {0}")]
    Misaligned(Access),
    /// A write to memory that kernels may only read.
    #[error("{0}, which is read-only")]
    ReadOnly(Access),
    /// A `multimem.ld_reduce`, which needs memory that several devices share.
    #[error("`multimem.ld_reduce` at {address:#x}, which is not multicast memory")]
    NotMulticast {
        /// The address.
        address: u64,
    },
    /// A `trap` or `brkpt` instruction.
    #[error("the kernel trapped")]
    Trap,
    /// A failed `assert`.
    #[error("{message}")]
    Assert {
        /// The line that NVIDIA's driver prints, without its newline.
        message: String,
    },
    /// Valid PTX that the executor cannot run.
    #[error("`{instruction}` is not supported")]
    Unsupported {
        /// The opcode with its modifiers.
        instruction: String,
    },
    /// Every remaining thread of a block waits for threads that cannot come.
    #[error("deadlock: {waiting} threads wait for others that never arrive")]
    #[non_exhaustive]
    Deadlock {
        /// How many threads wait.
        waiting: u32,
        /// The barrier that the site's thread waits at; `None` for a warp operation.
        barrier: Option<u32>,
    },
    /// All that a block's or a cluster's threads still do is to wait for this `mbarrier`, or others.
    #[error("hang: phase {parity} of the mbarrier at shared address {address:#x} never ends, since {}", lack(*arrivals, *bytes))]
    #[non_exhaustive]
    PhaseHang {
        /// Its address in shared memory.
        address: u32,
        /// Whether the phase is an even one or an odd one.
        parity: u32,
        /// How many arrivals are missing, and how many a phase has.
        arrivals: [u32; 2],
        /// The bytes that it was told to expect, less those that have come.
        bytes: i32,
    },
    /// The same for the cluster's barrier.
    #[error("hang: the cluster's barrier waits for {missing} threads that never arrive")]
    #[non_exhaustive]
    ClusterHang {
        /// The threads that have not arrived.
        missing: u32,
    },
    /// Calls nested too deeply, or too much local memory.
    #[error("stack overflow, past the limit of {limit}")]
    StackOverflow {
        /// The limit, in words.
        limit: &'static str,
    },
    /// More than the executor takes on, though the hardware might.
    #[error("the launch is over the mock's limit of {limit}")]
    OverLimit {
        /// The limit, in words.
        limit: &'static str,
    },
    /// A `cudaGraphSetConditional` that the device refused.
    #[error("{handle:#x} is no live conditional handle of the kernel's context")]
    InvalidCondition {
        /// What was passed as the handle.
        handle: u64,
    },
    /// A `free` that the device refused.
    #[error("free of {address:#x}, which malloc did not return or which is already free")]
    InvalidFree {
        /// What was passed to `free`.
        address: u64,
    },
    /// A call to something that is not a defined function with those parameters.
    #[error("call to {address:#x}, which is not a function with these parameters")]
    InvalidCall {
        /// The function pointer.
        address: u64,
    },
    /// A texture or surface handle that the device does not know.
    #[error("{handle:#x} is not a texture or surface")]
    InvalidHandle {
        /// The handle.
        handle: u64,
    },
    /// An operand that the instruction does not allow, such as barrier 16.
    #[error("illegal instruction: {cause}")]
    IllegalInstruction {
        /// What is wrong with it.
        cause: String,
    },
    /// A [`Launch`](crate::Launch) whose fields do not fit its module or any device.
    #[error("invalid launch: {cause}")]
    InvalidLaunch {
        /// What is wrong with it.
        cause: String,
    },
}

fn lack([missing, all]: [u32; 2], bytes: i32) -> String {
    let arrivals = (missing > 0).then(|| format!("{missing} of its {all} arrivals are missing"));
    let bytes = match bytes {
        0 => None,
        1.. => Some(format!("{bytes} of the bytes that it expects are missing")),
        _ => Some(format!("{} more bytes have come than it expects", -bytes)),
    };
    Vec::from_iter(arrivals.into_iter().chain(bytes)).join(" and ")
}

/// One thread's load, store or atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The state space; for a generic address, the one it falls in.
    pub space: Space,
    /// The address within that space. Constant memory has global addresses, and shared memory
    /// starts at 1024.
    pub address: u64,
    /// The size in bytes.
    pub size: u32,
    /// Whether it writes.
    pub write: bool,
}

/// Names the nearest rank, so that a negative index counts as its own block's.
fn place_in_cluster(access: &Access, blocks: u32, bytes: u32) -> String {
    let distance = (access.address as u32).wrapping_sub(Access::SHARED_START as u32);
    let (rank, offset) = (
        distance.wrapping_add(1 << 23) >> 24,
        (distance << 8) as i32 >> 8,
    );
    match rank < blocks {
        true => format!("which is byte {offset} of the {bytes} that rank {rank} has"),
        false => format!("which is in rank {rank}, but the cluster has {blocks} blocks"),
    }
}

impl Access {
    /// Whether it is so far from its block's shared memory that the address names another block.
    /// Hardware calls that an illegal instruction rather than an illegal address.
    pub fn names_another_block(&self) -> bool {
        self.space == Space::Shared && self.address >> 24 != 0
    }

    /// The address of the first byte of a block's shared memory.
    pub const SHARED_START: u64 = crate::exec::window::SHARED_START as u64;
}

/// A PTX state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Space {
    /// Memory that the [`Device`](crate::Device) holds.
    Global,
    /// A block's memory.
    Shared,
    /// A thread's stack.
    Local,
    /// A module's `.const` variables.
    Const,
    /// A kernel's arguments.
    Param,
    /// A surface; the address is the byte offset within a row.
    Surface,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Space::Global => "global",
            Space::Shared => "shared",
            Space::Local => "local",
            Space::Const => "constant",
            Space::Param => "parameter",
            Space::Surface => "surface",
        })
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Access {
            space,
            address,
            size,
            write,
        } = self;
        let verb = if *write { "write" } else { "read" };
        write!(f, "{size}-byte {verb} of {space} memory at {address:#x}")
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([x, y, z], [bx, by, bz]) = (self.thread, self.block);
        write!(
            f,
            "in thread ({x}, {y}, {z}) of block ({bx}, {by}, {bz}), at "
        )?;
        match &self.source {
            Some((file, line)) => write!(f, "{file}:{line} (PTX line {})", self.ptx_line),
            None => write!(f, "PTX line {}", self.ptx_line),
        }
    }
}
