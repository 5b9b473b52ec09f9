//! What to say about a kernel's mistakes.

use cuda_mock_ptx::{self as ptx, AccessKind, Group, Memory, Problem, Usage};

use super::{KernelResources, site_of};
use crate::emulator::State;
use crate::emulator::gate::CallOrigin;
use crate::emulator::store::Part;
use crate::{Finding, Kind, Site};

impl State {
    pub(super) fn describe(
        &self,
        found: &ptx::Finding,
        resources: &KernelResources,
        kernel: &str,
        launched: CallOrigin,
    ) -> Option<Finding> {
        if let Problem::Forbidden { address, intent } = found.problem {
            let finding =
                (resources.confinement.as_ref()?).explain(self, "a thread", address, intent)?;
            let sites = [site_of(&found.site, kernel), launched.site("launched")];
            return Some(finding.led_by(sites).times(found.count));
        }
        let Words {
            kind,
            message,
            roles,
            help,
        } = self.words(&found.problem, resources);
        let parties = [Some(&found.site), found.other.as_ref()];
        let site = |(site, role): (Option<&ptx::Site>, &str)| {
            Some(Site {
                role: role.into(),
                ..site_of(site?, kernel)
            })
        };
        let finding = Finding::new(kind, message)
            .led_by(parties.into_iter().zip(roles).filter_map(site))
            .at(launched.site("launched"))
            .times(found.count)
            .help(help);
        Some(match &found.problem {
            Problem::Race {
                memory: Memory::Global(address),
                ..
            }
            | Problem::Unwritten {
                memory: Memory::Global(address),
                ..
            } if let Some(allocation) = self.space.find(*address) => {
                let part = self
                    .part_for(resources, *address)
                    .map(|part| part.declared.site("declared"));
                part.into_iter()
                    .fold(finding, Finding::at)
                    .at(allocation.made.site("allocated"))
            }
            _ => finding,
        })
    }

    fn words(&self, problem: &Problem, resources: &KernelResources) -> Words {
        let misuse = |message: String, roles, help| Words {
            kind: Kind::BarrierMisuse,
            message,
            roles,
            help,
        };
        match problem {
            Problem::Race {
                memory,
                kinds,
                within,
            } => Words {
                kind: Kind::KernelRace,
                message: format!(
                    "{} {} {}, which {} {}, and nothing orders them",
                    agent(kinds[0]).unwrap_or("a thread"),
                    verb(kinds[0]),
                    self.name(memory, resources),
                    rival(*kinds, *within),
                    verb(kinds[1]),
                ),
                roles: kinds.map(role),
                help: likely_fix(*kinds, *within),
            },
            Problem::CopyInFlight {
                memory,
                access_kind,
            } => Words {
                kind: Kind::KernelRace,
                message: format!(
                    "a thread {} {}, which cp.async may still be filling",
                    verb(*access_kind),
                    self.name(memory, resources)
                ),
                roles: [role(*access_kind), "copied"],
                help: "commit the copy and wait for its group; if another thread made it, add a barrier after the wait",
            },
            Problem::Unwritten { memory, usage } => Words {
                kind: Kind::UninitializedRead,
                message: format!(
                    "nothing has written {}, and its value {}",
                    self.name(memory, resources),
                    describe_usage(*usage)
                ),
                roles: ["used", "read"],
                help: match memory {
                    Memory::Global(_) => {
                        "fill or copy all of the memory first, or check that the kernel that writes it covers it; \
                        a copy of unwritten bytes is unwritten too"
                    }
                    Memory::Local { .. } | Memory::Register => {
                        "a function's variables start undefined: give it a value on every path to this use"
                    }
                    Memory::Shared { .. } => {
                        "shared memory starts undefined in every block: write it, then call __syncthreads()"
                    }
                },
            },
            Problem::Overrun {
                space,
                variable,
                size,
                offset,
                usage,
            } => {
                let array = match variable {
                    Some(name) => format!("`{}`", source_name(name)),
                    None => "an array".into(),
                };
                let place =
                    format!("byte {offset} of {array}, which has {size} bytes of {space} memory");
                Words {
                    kind: Kind::OutOfBounds,
                    message: match usage {
                        Some(usage) => {
                            format!(
                                "a thread reads {place}, and the value {}",
                                describe_usage(*usage)
                            )
                        }
                        None => format!("a thread writes {place}"),
                    },
                    roles: [usage.map_or("written", |_| "used"), "read"],
                    help: "check the index against the array's length: what lies beside it is another variable",
                }
            }
            Problem::NoProxyFence { memory } => Words {
                kind: Kind::KernelRace,
                message: format!(
                    "a bulk copy or wgmma reads {}, which its block has written with no proxy fence since",
                    self.name(memory, resources)
                ),
                roles: ["read", "written"],
                help: "have each thread that writes run fence.proxy.async, before the barrier that the reader follows",
            },
            Problem::TileOverrun {
                variable,
                size,
                offset,
            } => Words {
                kind: Kind::OutOfBounds,
                message: format!(
                    "a tile starts in `{}`, which has {size} bytes of shared memory, and reaches its byte {offset}",
                    source_name(variable)
                ),
                roles: ["accessed", ""],
                help: "check the start, the strides and the swizzle in the descriptor, or the size of the copy, against the array",
            },
            Problem::Forbidden { .. } => unreachable!("its launch's confinement words it"),
            Problem::SumInFlight => Words {
                kind: Kind::KernelRace,
                message: "a thread uses an accumulator that wgmma may still be writing".into(),
                roles: ["used", "multiplied"],
                help: "run wgmma.commit_group, and then a wgmma.wait_group that covers that group, before the use",
            },
            Problem::NoMatrixFence => Words {
                kind: Kind::KernelRace,
                message:
                    "wgmma takes registers that its warp has used, with no wgmma.fence between"
                        .into(),
                roles: ["multiplied", ""],
                help: "run wgmma.fence before the first wgmma, and whenever other instructions have used its registers",
            },
            Problem::AbsentBlock { rank, has_started } => Words {
                kind: Kind::KernelRace,
                message: format!(
                    "a thread reaches into the shared memory of block {rank} of its cluster, which may {}",
                    if *has_started {
                        "have exited"
                    } else {
                        "not have started"
                    }
                ),
                roles: ["accessed", "exited"],
                help: "put cluster.sync() before the first access of another block's memory, and after the last",
            },
            Problem::AbsentLane { lane, usage } => misuse(
                format!(
                    "a shuffle reads lane {lane}, which takes no part in it, and the result {}",
                    describe_usage(*usage)
                ),
                ["used", "shuffled"],
                "keep all lanes in the shuffle, with a neutral value in those that have no work",
            ),
            Problem::SplitBarrier => misuse(
                "threads of a block wait for one another at different barriers".into(),
                ["waits", "waits"],
                "every thread that has not exited must reach the same __syncthreads(): move it out of the branch, \
                or give the loop the same length in all threads",
            ),
            Problem::BarrierCounts([own, other]) => misuse(
                format!("a barrier is told to expect {own} threads, and also {other}"),
                ["arrived", "arrived"],
                "pass the same count wherever the barrier is used, or use another barrier",
            ),
            Problem::OutsideMask { lane, mask } => misuse(
                format!(
                    "lane {lane} runs a warp operation whose mask, {mask:#010x}, leaves it out"
                ),
                ["reached", ""],
                "a thread's mask must name the thread itself, and all others that take part with it",
            ),
            Problem::MasksDiffer([own, other]) => misuse(
                format!(
                    "a warp operation's mask, {own:#010x}, names a thread whose mask is {other:#010x}"
                ),
                ["reached", "reached"],
                "all threads that a mask names must pass that same mask",
            ),
            Problem::OperationsDiffer => misuse(
                "a warp operation's mask names a thread that runs another kind of operation".into(),
                ["reached", "reached"],
                "move the operation out of the branch, or take its mask from __ballot_sync() before the branch",
            ),
        }
    }

    fn part_for<'a>(&'a self, resources: &'a KernelResources, address: u64) -> Option<&'a Part> {
        resources.confinement.as_ref()?.part_at(self, address)
    }

    /// "byte 8 of shared variable `tile`"
    fn name(&self, memory: &Memory, resources: &KernelResources) -> String {
        match memory {
            Memory::Shared {
                variable: Some(name),
                offset,
            } => {
                format!("byte {offset} of shared variable `{}`", source_name(name))
            }
            Memory::Shared { offset, .. } => format!("byte {offset} of dynamic shared memory"),
            Memory::Local {
                offset: Some(offset),
            } => format!("byte {offset} of a local array"),
            Memory::Local { .. } => "a local variable".into(),
            Memory::Register => "a variable in a register".into(),
            Memory::Global(address) if let Some(part) = self.part_for(resources, *address) => {
                part.place(*address)
            }
            Memory::Global(address) => match self.space.find(*address) {
                Some(held) => {
                    let (offset, what) = (address - held.base, held.class.resource_kind().noun());
                    format!("byte {offset} of {} bytes of {what}", held.bytes)
                }
                None => format!("the memory at {address:#x} from a kernel's malloc"),
            },
        }
    }
}

/// The warning for a launch that was too much for the checks.
pub(super) fn not_fully_judged(limit: ptx::Limit, kernel: &str) -> Finding {
    let what = match limit {
        ptx::Limit::Accesses => "a race: the checks had to forget its oldest accesses",
        ptx::Limit::UndefinedValues => {
            "a use of an unwritten value: a block had more of those than the checks can follow"
        }
    };
    let message = format!("a launch of `{kernel}` was not fully judged, and may hide {what}");
    Finding::new(Kind::Unsupported, message).help("test it on a smaller input too")
}

/// The finding for an access outside a block's shared memory.
pub(super) fn shared_overrun(access: &ptx::Access, launch: &ptx::Launch) -> Finding {
    let fixed = launch.entry().shared_bytes();
    let dynamic = launch.dynamic_shared as usize;
    let offset = access.address.wrapping_sub(ptx::Access::SHARED_START) as i64;
    let message = format!(
        "out-of-bounds {access}, which is byte {offset} of the block's {} bytes \
        ({fixed} static, {dynamic} dynamic)",
        fixed + dynamic
    );
    Finding::new(Kind::OutOfBounds, message).help(
        "check the index against the array's length; \
        an `extern __shared__` array has only the bytes that the launch asks for",
    )
}

struct Words {
    kind: Kind,
    message: String,
    /// What the two parties did.
    roles: [&'static str; 2],
    help: &'static str,
}

/// What makes an access, if not a thread.
fn agent(access_kind: AccessKind) -> Option<&'static str> {
    match access_kind {
        AccessKind::BulkRead | AccessKind::BulkWrite => Some("a bulk copy"),
        AccessKind::AsyncWrite => Some("an asynchronous store"),
        AccessKind::MatrixRead => Some("wgmma"),
        _ => None,
    }
}

/// The second party to a race.
fn rival(kinds: [AccessKind; 2], within: Group) -> String {
    let (own, other) = (agent(kinds[0]), agent(kinds[1]));
    match within {
        Group::Cluster => format!(
            "{} of another block of its cluster",
            other.unwrap_or("a thread")
        ),
        Group::Grid => "a thread of another block".into(),
        _ if own.or(other).is_some() => other.unwrap_or("a thread").into(),
        Group::Warp => "another thread of its warp".into(),
        Group::Block => "another thread of its block".into(),
    }
}

fn verb(access_kind: AccessKind) -> &'static str {
    match access_kind {
        AccessKind::Read
        | AccessKind::VolatileRead
        | AccessKind::BulkRead
        | AccessKind::MatrixRead => "reads",
        AccessKind::Write
        | AccessKind::VolatileWrite
        | AccessKind::BulkWrite
        | AccessKind::AsyncWrite => "writes",
        AccessKind::Atomic | AccessKind::BlockAtomic => "atomically accesses",
    }
}

fn role(access_kind: AccessKind) -> &'static str {
    match access_kind {
        AccessKind::Read
        | AccessKind::VolatileRead
        | AccessKind::BulkRead
        | AccessKind::MatrixRead => "read",
        AccessKind::Write
        | AccessKind::VolatileWrite
        | AccessKind::BulkWrite
        | AccessKind::AsyncWrite => "written",
        AccessKind::Atomic | AccessKind::BlockAtomic => "atomically accessed",
    }
}

fn describe_usage(usage: Usage) -> &'static str {
    match usage {
        Usage::Branch => "decides a branch",
        Usage::Address => "goes into an address",
        Usage::Result => "goes into what is stored to global memory",
        Usage::Atomic => "goes into an atomic",
        Usage::Operand => "is used",
    }
}

/// The likely fix for a race.
fn likely_fix(kinds: [AccessKind; 2], within: Group) -> &'static str {
    use AccessKind::*;
    let both =
        |wanted: [AccessKind; 2]| kinds.iter().all(|access_kind| wanted.contains(access_kind));
    let is_volatile = kinds
        .iter()
        .any(|access_kind| matches!(access_kind, VolatileRead | VolatileWrite));
    match within {
        _ if kinds[1] == MatrixRead => {
            "wgmma reads its tiles until wgmma.wait_group: wait for it, and only then free the stage or refill it"
        }
        _ if kinds[1] == BulkRead => {
            "a copy reads until it has been waited for: with cp.async.bulk.wait_group.read, or at its mbarrier"
        }
        _ if matches!(kinds[1], BulkWrite | AsyncWrite) => {
            "wait at its mbarrier first, for the right phase, and have that expect all of the phase's bytes"
        }
        _ if agent(kinds[0]).is_some() => {
            "start it only after a barrier that those threads reach once they are done with the memory"
        }
        Group::Cluster => {
            "put cluster.sync() between them, or an mbarrier that one arrives at and the other waits for"
        }
        _ if both([Atomic, BlockAtomic]) => {
            "an atomic whose scope is its block or its cluster is not atomic towards the rest: give it the device's scope"
        }
        Group::Warp if is_volatile => {
            "a warp does not run in lockstep, and volatile orders nothing: put __syncwarp() between them"
        }
        Group::Grid if is_volatile => {
            "volatile orders nothing: put __threadfence() before the flag or lock is set, and after it is seen"
        }
        Group::Grid => {
            "blocks run in any order: use atomics, a separate output or a second launch; \
            around a flag or a lock, both sides need __threadfence()"
        }
        _ if both([Write, VolatileWrite]) => {
            "give each thread a place of its own, update it with an atomic, or put __syncthreads() between them"
        }
        Group::Warp => {
            "put __syncthreads() between them, or __syncwarp() if only this warp is involved; \
            a shuffle or a vote orders no store"
        }
        Group::Block => "put __syncthreads() between them, or use an atomic",
    }
}

/// `tile` for C++'s `_ZZ6kernelPiE4tile`, the name of a variable within a function.
fn source_name(symbol: &str) -> &str {
    let after = |(index, _): (usize, &str)| {
        let rest = &symbol[index + 1..];
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let (name, suffix) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        (suffix.is_empty() || suffix.starts_with('_')).then_some(name)
    };
    let local = symbol.rmatch_indices('E').find_map(after);
    local
        .filter(|_| symbol.starts_with("_ZZ"))
        .unwrap_or(symbol)
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_get_the_names_of_their_source() {
        for (symbol, name) in [
            ("_ZZ14reverse_blocksE4tile", "tile"),
            ("_ZZ3sumIfLi4EEvPT_E6TILE_2_0", "TILE_2"),
            ("_ZZ1kE9short", "_ZZ1kE9short"),
            ("global_smem", "global_smem"),
        ] {
            assert_eq!(super::source_name(symbol), name);
        }
    }
}
