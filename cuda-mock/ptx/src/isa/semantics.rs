//! Tells the checks what an instruction's impure operations are for.

use super::Lowering;
use crate::ir::{Role, Semantics, Strength};

impl Lowering<'_, '_> {
    pub(super) fn semantics(&self) -> Semantics {
        let has = |names: &[&str]| self.statement.modifiers.iter().any(|m| names.contains(m));
        let role = match self.role {
            Role::Atomic if has(&["ld_reduce"]) => Role::Load,
            Role::Atomic if has(&["st"]) => Role::Store,
            Role::Atomic if has(&["exch"]) => Role::Exchange,
            Role::Fence if has(&["proxy"]) && has(&["async", "async::generic"]) => Role::ProxyFence,
            Role::Fence if has(&["proxy"]) => return Semantics::default(),
            Role::AlignedBarrier if self.opcode() == "barrier" && !has(&["aligned"]) => Role::Other,
            Role::AlignedBarrier if has(&["sync"]) && self.operand_count() == 1 => {
                Role::BlockBarrier
            }
            Role::Other => return Semantics::default(),
            role => role,
        };
        let is_atomic = matches!(role, Role::Atomic | Role::Exchange);
        let is_scoped = match role {
            Role::Load | Role::Store => has(&["relaxed", "acquire", "release"]),
            Role::Copy => has(&["reduce"]) || has(&["bulk"]) && has(&["relaxed"]),
            Role::SurfaceAccess => self.opcode() == "sured",
            _ => is_atomic || role == Role::Fence,
        };
        let strength = match is_scoped {
            true if has(&["cta", "mbarrier_init"]) => Strength::Block,
            true => Strength::Device,
            false if has(&["volatile"]) || role == Role::Load && has(&["cv"]) => Strength::Volatile,
            false => Strength::Plain,
        };
        let is_two_way = has(&["acq_rel"]) || role == Role::Fence && !has(&["acquire", "release"]);
        Semantics {
            role,
            strength,
            acquires: is_two_way || has(&["acquire"]),
            releases: is_two_way || has(&["release"]),
            is_element: (role, strength) == (Role::Load, Strength::Plain)
                && has(&["v2", "v4", "v8"]),
            is_unchanging: has(&["nc", "const", "proxy::readonly"]),
            is_tentative: is_atomic && has(&["cas", "min", "max"]),
            only_reads: self.opcode() != "stmatrix" && !has(&["store"]),
            has_cluster_scope: is_scoped && has(&["cluster"]),
            is_for_own_block: matches!(self.opcode(), "ldmatrix" | "stmatrix")
                || has(&["shared", "shared::cta"]) && !has(&["shared::cluster"]),
            is_system: is_scoped && has(&["sys"]),
            ..Semantics::default()
        }
    }
}
