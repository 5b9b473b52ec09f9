//! Copies that go on after their instruction, the barriers that they signal, and clusters.

pub(super) mod asynchronous;
pub(super) mod bulk;
pub(super) mod cluster;
pub(super) mod mbarrier;
pub(super) mod tensor_copy;
pub(super) mod tensormap;
