//! The reason for a refused module, launch, graph or the like, of which C gets only the code.

use std::cell::Cell;

use cuda_driver::{Code, Error};
use cuda_mock::export;
use cuda_mock::internal::Export;

use crate::process::mock;
use crate::{front_end, journal};

const LAUNCH: &str = "a launch";

/// What each function is asked to accept.
const SUBJECTS: &[(Export, &str)] = &[
    (export!(cuGraphAddKernelNode), "a kernel node"),
    (export!(cuGraphExecKernelNodeSetParams), "a kernel node"),
    (export!(cuGraphKernelNodeSetParams), "a kernel node"),
    (export!(cuGraphAddNode), "a node"),
    (export!(cuGraphExecNodeSetParams), "a node"),
    (export!(cuGraphNodeSetParams), "a node"),
    (export!(cuGraphInstantiate), "a graph"),
    (export!(cuGraphInstantiateWithFlags), "a graph"),
    (export!(cuGraphInstantiateWithParams), "a graph"),
    (export!(cuDevResourceGenerateDesc), "a resource"),
    (export!(cuDevSmResourceSplitByCount), "a split"),
    (export!(cuGreenCtxCreate), "a green context"),
    (export!(cuGreenCtxStreamCreate), "a stream"),
    (
        export!(cuOccupancyMaxActiveClusters),
        "a question of clusters",
    ),
    (
        export!(cuOccupancyMaxPotentialClusterSize),
        "a question of clusters",
    ),
    (export!(cuGraphLaunch), LAUNCH),
    (export!(cuLaunchCooperativeKernel), LAUNCH),
    (export!(cuLaunch), LAUNCH),
    (export!(cuLaunchGrid), LAUNCH),
    (export!(cuLaunchGridAsync), LAUNCH),
    (export!(cuLaunchKernel), LAUNCH),
    (export!(cuLaunchKernelEx), LAUNCH),
    (export!(cuKernelGetFunction), "a library"),
    (export!(cuLibraryGetModule), "a library"),
    (export!(cuLibraryLoadData), "a library"),
    (export!(cuLibraryLoadFromFile), "a library"),
    (export!(cuLinkAddData), "a link"),
    (export!(cuLinkAddFile), "a link"),
    (export!(cuLinkComplete), "a link"),
    (export!(cuModuleLoad), "a module"),
    (export!(cuModuleLoadData), "a module"),
    (export!(cuModuleLoadDataEx), "a module"),
    (export!(cuModuleLoadFatBinary), "a module"),
    (export!(cuTensorMapEncodeIm2col), "a tensor map"),
    (export!(cuTensorMapEncodeIm2colWide), "a tensor map"),
    (export!(cuTensorMapEncodeTiled), "a tensor map"),
    (export!(cuTensorMapReplaceAddress), "a tensor map"),
];

thread_local! {
    static IS_EXPLAINED: Cell<bool> = const { Cell::new(false) };
}

/// Notes that this thread's present call has had a finding, or was made to fail.
pub(crate) fn note_explained() {
    IS_EXPLAINED.set(true);
    crate::front_end::note_explained();
}

/// Ends a call, with a warning if nothing else says why it failed.
pub(crate) fn explain(export: Export, error: Option<&Error>) {
    let is_explained = IS_EXPLAINED.replace(false);
    let is_news =
        |error: &&Error| !error.is_context_lost() && error.code() != Some(Code::DEINITIALIZED);
    if let Some(error) = error.filter(|error| !is_explained && is_news(error))
        && let Some((_, what)) = SUBJECTS
            .iter()
            .find(|(function, _)| export.is_revision_of(*function))
    {
        mock().warn_of_refusal(what, error);
        // The warning explains this call, and not the next.
        IS_EXPLAINED.set(false);
        // The runtime has codes of its own, and gives them later.
        if let Some(code) = error
            .code()
            .filter(|_| *what == LAUNCH && front_end::present().is_none())
        {
            journal::launch_refused(export.base_name(), code.as_raw());
        }
    }
}
