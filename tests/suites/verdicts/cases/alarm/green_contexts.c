// Right: green contexts share the primary one's memory and code, keep it active, and are ordered by
// events. Expected: the answers that cuda.h describes.
//| stdout = ["split: 8 of 16, 4 left", "again: 915", "joined: 20, in 10", "streams: 1 1 1", "cooperative: 0 720", "sum: 4", "active: 1 0"]
//| leaks = true
#include "green.h"

static int is_active(void) {
    int active;
    CHECK(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &active));
    return active;
}

static void split(void) {
    CUdevResource whole, parts[9], joined;
    unsigned count = 8;
    CHECK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(cuDevSmResourceSplitByCount(parts, &count, &whole, parts + 8, 0, 9));
    printf("split: %u of %u, %u left\n", count, parts[0].sm.smCount, parts[8].sm.smCount);
    printf("again: %d\n", cuDevSmResourceSplitByCount(NULL, &count, parts, NULL, 0, 8));
    CUgreenCtx green = green_of(parts + 7, 2);
    CHECK(cuGreenCtxGetDevResource(green, &joined, CU_DEV_RESOURCE_TYPE_SM));
    int flags = CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING;
    CHECK(cuDevSmResourceSplitByCount(NULL, &count, &joined, NULL, flags, 1));
    printf("joined: %u, in %u\n", joined.sm.smCount, count);
    CHECK(cuGreenCtxDestroy(green));
}

int main(void) {
    CUcontext primary = use_device(0), owner, home;
    split();
    CUgreenCtx first = new_green(0), second = new_green(1), found;
    CHECK(cuCtxSetCurrent(context_of(first)));
    CUdeviceptr sum = device_ints(1, 0);
    CUmodule module;
    CUfunction increment;
    CHECK(cuModuleLoad(&module, "kernels.ptx"));
    CHECK(cuModuleGetFunction(&increment, module, "increment"));
    CUstream stream = green_stream(second);
    CHECK(cuStreamGetCtx(stream, &home));
    CHECK(cuStreamGetCtx_v2(stream, &owner, &found));
    printf("streams: %d %d %d\n", home == context_of(second), owner == primary, found == second);

    void* nothing[] = {&sum, &(int){0}};
    printf("cooperative: %d", cuLaunchCooperativeKernel(increment, 32, 1, 1, 1024, 1, 1, 0, 0, nothing));
    printf(" %d\n", cuLaunchCooperativeKernel(increment, 33, 1, 1, 1024, 1, 1, 0, 0, nothing));

    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    LAUNCH(increment, 1, 1, NULL, &sum, &(int){1});
    CHECK(cuGreenCtxRecordEvent(first, event));
    CHECK(cuGreenCtxWaitEvent(second, event));
    LAUNCH(increment, 1, 1, stream, &sum, &(int){1});
    CHECK(cuCtxSetCurrent(primary));
    CHECK(cuCtxSynchronize());
    LAUNCH(increment, 1, 1, NULL, &sum, &(int){1});
    CHECK(cuEventRecord(event, NULL));
    CHECK(cuStreamWaitEvent(stream, event, 0));
    LAUNCH(increment, 1, 1, stream, &sum, &(int){1});
    CHECK(cuStreamDestroy(stream));
    CHECK(cuGreenCtxDestroy(second));
    printf("sum: %d\n", read_int(sum));

    CHECK(cuEventDestroy(event));
    CHECK(cuModuleUnload(module));
    CHECK(cuMemFree(sum));
    CHECK(cuDevicePrimaryCtxRelease(0));
    printf("active: %d", is_active());
    CHECK(cuGreenCtxDestroy(first));
    printf(" %d\n", is_active());
}
