//! The executables of graphs.

use cuda_mock::internal::{Pairing, Task};
use cuda_sys::CUgraphExecUpdateResult as Why;
use cuda_sys::CUgraphInstantiateResult as Outcome;

use super::graphs;
use super::task;
use crate::exports::prelude::*;

const UPLOAD: u64 = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0 as u64;

fn instantiate(graph: GraphHandle, flags: u64) -> Result<ExecutableHandle> {
    let flags = ExecutableFlags::from_bits(given(flags.try_into().ok())?);
    // SAFETY: the mock checks its handles.
    unsafe { graphs().instantiate(graph, flags) }
}

fn set(executable: ExecutableHandle, node: NodeHandle, task: Task<'_>) -> Result<()> {
    mock().update_task(this_call(), executable, node, &task)
}

fn update(
    executable: ExecutableHandle,
    graph: GraphHandle,
    pairing: Pairing,
    info: &mut CUgraphExecUpdateResultInfo,
) -> Result<()> {
    *info = CUgraphExecUpdateResultInfo::default();
    let Some(mismatch) = mock().update_from(executable, graph, pairing)? else {
        return Ok(());
    };
    let raw = |node: Option<NodeHandle>| node.map(Into::into).unwrap_or_default();
    (info.result, info.errorNode, info.errorFromNode) =
        (mismatch.why, raw(mismatch.node), raw(mismatch.from));
    Err(Code::GRAPH_EXEC_UPDATE_FAILURE.into())
}

exports! {
    fn cuGraphInstantiate_v2 | cuGraphInstantiate(
        executable: Out<CUgraphExec>, graph: GraphHandle, _culprit: Out<CUgraphNode>,
        log: *mut c_char, capacity: usize,
    ) {
        write_text(log, capacity, "");
        cuGraphInstantiateWithFlags(executable, graph, 0)
    }

    fn cuGraphInstantiateWithFlags(executable: Out<CUgraphExec>, graph: GraphHandle, flags: u64) {
        executable.make(|| instantiate(graph, flags))
    }

    fn cuGraphInstantiateWithParams(
        executable: Out<CUgraphExec>, graph: GraphHandle, params: *mut CUDA_GRAPH_INSTANTIATE_PARAMS,
    ) {
        let params = given(params.as_mut())?;
        params.hErrNode_out = std::ptr::null_mut();
        params.result_out = Outcome::CUDA_GRAPH_INSTANTIATE_ERROR;
        valid_in_context(executable.is_given())?;
        let made = instantiate(graph, params.flags & !UPLOAD).inspect_err(|error| {
            if error.code() == Some(Code::INVALID_VALUE) {
                let (outcome, culprit) = mock().explain_instantiation(graph);
                params.result_out = outcome;
                params.hErrNode_out = culprit.map(Into::into).unwrap_or_default();
            }
        })?;
        if params.flags & UPLOAD != 0 {
            mock()
                .upload_graph(made, stream_of(params.hUploadStream))
                .inspect_err(|_| drop(graphs().destroy_executable(made)))?;
        }
        params.result_out = Outcome::CUDA_GRAPH_INSTANTIATE_SUCCESS;
        executable.set(made)
    }

    fn cuGraphExecDestroy(executable: ExecutableHandle) {
        graphs().destroy_executable(executable)
    }

    fn cuGraphExecGetFlags(executable: ExecutableHandle, flags: Out<u64>) {
        flags.set(mock().executable_flags(executable)?.bits())
    }

    fn cuGraphLaunch(executable: ExecutableHandle, stream: StreamHandle) {
        graphs().launch(executable, stream)
    }

    fn cuGraphUpload(executable: ExecutableHandle, stream: StreamHandle) {
        mock().upload_graph(executable, stream)
    }

    fn cuGraphExecUpdate(
        executable: ExecutableHandle, graph: GraphHandle, culprit: Out<CUgraphNode>, why: Out<Why>,
    ) {
        let mut info = CUgraphExecUpdateResultInfo::default();
        let answer = update(executable, graph, Pairing::InOrder, &mut info);
        culprit.offer(info.errorNode);
        why.offer(info.result);
        answer
    }

    fn cuGraphExecUpdate_v2(
        executable: ExecutableHandle, graph: GraphHandle, info: *mut CUgraphExecUpdateResultInfo,
    ) {
        update(executable, graph, Pairing::ByEdges, info.as_mut().unwrap_or(&mut Default::default()))
    }

    fn cuGraphNodeSetEnabled(executable: ExecutableHandle, node: NodeHandle, enabled: u32) {
        graphs().set_enabled(executable, node, enabled != 0)
    }

    fn cuGraphNodeGetEnabled(executable: ExecutableHandle, node: NodeHandle, enabled: Out<u32>) {
        enabled.set(mock().is_enabled(executable, node)?)
    }

    fn cuGraphExecNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle, params: Option<&CUgraphNodeParams>,
    ) {
        set(executable, node, task::any(params)?)
    }

    fn cuGraphExecChildGraphNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle, child: GraphHandle,
    ) {
        set(executable, node, Task::Child(child))
    }

    fn cuGraphExecKernelNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle, params: Option<&CUDA_KERNEL_NODE_PARAMS_v1>,
    ) {
        set(executable, node, task::kernel_v1(params)?)
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        executable: ExecutableHandle, node: NodeHandle, params: Option<&CUDA_KERNEL_NODE_PARAMS>,
    ) {
        set(executable, node, task::kernel(params)?)
    }

    fn cuGraphExecMemcpyNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle, params: Option<&CUDA_MEMCPY3D>,
        context: ContextHandle,
    ) {
        set(executable, node, task::copy(params, context)?)
    }

    fn cuGraphExecMemsetNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle, params: Option<&CUDA_MEMSET_NODE_PARAMS>,
        context: ContextHandle,
    ) {
        set(executable, node, task::fill(params, context)?)
    }

    fn cuGraphExecHostNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle, params: Option<&CUDA_HOST_NODE_PARAMS>,
    ) {
        set(executable, node, task::host(params)?)
    }

    fn cuGraphExecBatchMemOpNodeSetParams(
        executable: ExecutableHandle, node: NodeHandle,
        params: Option<&CUDA_BATCH_MEM_OP_NODE_PARAMS>,
    ) {
        set(executable, node, task::batch(params)?)
    }

    fn cuGraphExecEventRecordNodeSetEvent(
        executable: ExecutableHandle, node: NodeHandle, event: EventHandle,
    ) {
        set(executable, node, Task::Record(event))
    }

    fn cuGraphExecEventWaitNodeSetEvent(
        executable: ExecutableHandle, node: NodeHandle, event: EventHandle,
    ) {
        set(executable, node, Task::Wait(event))
    }
}
