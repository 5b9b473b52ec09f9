// Launches and questions of occupancy, for kernels with each directive about clusters.
// Expected: the driver's rules, on 132 multiprocessors in eight even groups.
//| stdout = [
//|     "largest: 8 8 8 16", "active: 132 32 16 912 0 132", "large: 912 0 912", "declared: 0 912",
//|     "explicit: 1 912 0", "cooperative: 0 720", "blocks: 6",
//| ]
//| gpu = false
#include "common.h"

// It stores the grid's width.
static CUfunction kernel(const char* directives) {
    char text[512];
    CUmodule module;
    CUfunction function;
    sprintf(text,
            ".version 9.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 out) %s {"
            ".reg .u64 p; .reg .u32 n; ld.param.u64 p, [out]; mov.u32 n, %%nctaid.x;"
            "st.relaxed.gpu.u32 [p], n; }",
            directives);
    CHECK(cuModuleLoadData(&module, text));
    CHECK(cuModuleGetFunction(&function, module, "k"));
    return function;
}

static CUlaunchConfig* shape(int blocks, int cluster, int cooperative) {
    static CUlaunchAttribute attributes[2];
    static CUlaunchConfig config;
    attributes[0] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = cooperative};
    attributes[1] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {cluster, 1, 1}};
    config = (CUlaunchConfig){blocks, 1, 1, 1024, 1, 1, 0, NULL, attributes, cluster ? 2 : 1};
    return &config;
}

static CUdeviceptr out;

static void launch(CUfunction function, int blocks, int cluster, int cooperative) {
    printf(" %d", cuLaunchKernelEx(shape(blocks, cluster, cooperative), function, (void*[]){&out}, NULL));
}

// Prints the answer, or else the code.
static void ask(CUresult (*question)(int*, CUfunction, const CUlaunchConfig*), CUfunction function, int cluster) {
    int answer, code = question(&answer, function, shape(16, cluster, 0));
    printf(" %d", code ? code : answer);
}

int main(void) {
    use_device(0);
    out = device_ints(1, 0);
    CUfunction plain = kernel(""), large = kernel(""), four = kernel(".maxclusterrank 4");
    CUfunction two = kernel(".reqnctapercluster 2"), explicit = kernel(".explicitcluster");
    CHECK(cuFuncSetAttribute(large, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));

    printf("largest:");
    CUfunction all[] = {plain, four, two, large};
    for (int i = 0; i < 4; i++) ask(cuOccupancyMaxPotentialClusterSize, all[i], 0);
    printf("\nactive:");
    int sizes[] = {2, 8, 16, 17, 0};
    for (int i = 0; i < 5; i++) ask(cuOccupancyMaxActiveClusters, large, sizes[i]);
    ask(cuOccupancyMaxActiveClusters, two, 0);

    printf("\nlarge:");
    launch(plain, 9, 9, 0), launch(large, 16, 16, 0), launch(large, 17, 17, 0);
    printf("\ndeclared:");
    launch(four, 4, 4, 0), launch(four, 5, 5, 0);
    int must;
    CHECK(cuFuncGetAttribute(&must, CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET, explicit));
    printf("\nexplicit: %d", must);
    launch(explicit, 2, 0, 0), launch(explicit, 2, 2, 0);
    printf("\ncooperative:");
    launch(plain, 256, 8, 1), launch(plain, 264, 8, 1);

    CUfunction counted = kernel(".blocksareclusters .reqntid 32 .reqnctapercluster 2");
    LAUNCH(counted, 3, 32, NULL, &out);
    printf("\nblocks: %d\n", read_int(out));
}
