// Right: each kind of conditional node, nested loops, a captured body and both kinds of update.
// Expected: the bodies that the conditions choose run, and no others. From cuda.h.
//| stdout = ["if: 0 1 1", "if and else: 2 1 1", "switch: 1 2 3 0", "loops: 6 600 1200", "updated: 7 9"]
//| leaks = true
#include "conditions.h"

static CUfunction store, set, count_round;
static CUdeviceptr out;
static CUstream stream;

static int result_of(CUgraphExec executable) {
    CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuStreamSynchronize(stream));
    return read_int(out);
}

// Body n stores n + 1.
static void choose(const char* label, int type, int size, int values) {
    printf("%s:", label);
    for (int value = 0; value < values; value++) {
        CUgraph graph = new_graph();
        Condition handle = new_condition(graph, NO_DEFAULT);
        CUgraphNode clear = ADD(graph, NULL, store, &out, &(int){0});
        CUgraphNode setter = ADD(graph, clear, set, &handle, &value);
        Conditional choice = add_conditional(graph, setter, handle, type, size);
        CHECK(choice.result);
        for (int n = 0; n < size; n++) ADD(choice.bodies[n], NULL, store, &out, &(int){n + 1});
        CUgraphExec executable = instantiate(graph);
        CHECK(cuGraphDestroy(graph));
        printf(" %d", result_of(executable));
        CHECK(cuGraphExecDestroy(executable));
    }
    puts("");
}

static void loop(void) {
    CUdeviceptr outer_count = device_ints(1, 0);
    CHECK(cuMemsetD32Async(out, 0, 1, stream));
    CUgraph graph = new_graph();
    Condition again = new_condition(graph, 1), inner_again = new_condition(graph, NO_DEFAULT);
    CUgraph body = add_conditional(graph, NULL, again, CU_GRAPH_COND_TYPE_WHILE, 1).bodies[0];
    CUgraphNode start = ADD(body, NULL, set, &inner_again, &(int){1});
    Conditional inner = add_conditional(body, start, inner_again, CU_GRAPH_COND_TYPE_WHILE, 1);
    ADD(body, NULL, count_round, &again, &outer_count, &(int){3});
    CHECK(cuStreamBeginCaptureToGraph(stream, inner.bodies[0], NULL, NULL, 0, 0));
    LAUNCH(count_round, 1, 1, stream, &inner_again, &out, &(int){100});
    CHECK(cuStreamEndCapture(stream, &body));

    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphLaunch(executable, stream));
    int twice = result_of(executable), rounds = read_int(outer_count);
    CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuGraphLaunch(executable, stream));
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) continue;
    printf("loops: %d %d %d\n", rounds, twice, read_int(out));
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuMemFree(outer_count));
}

static void update(void) {
    CUgraph graphs[2];
    CUgraphNode nodes[2];
    for (int i = 0; i < 2; i++) {
        graphs[i] = new_graph();
        Condition handle = new_condition(graphs[i], 1 - i);
        CUgraph* bodies = add_conditional(graphs[i], NULL, handle, CU_GRAPH_COND_TYPE_IF, 2).bodies;
        nodes[i] = ADD(bodies[0], NULL, store, &out, &(int){1});
        ADD(bodies[1], NULL, store, &out, &(int){9 * i});
    }
    CUgraphExec executable = instantiate(graphs[0]);
    CUDA_KERNEL_NODE_PARAMS seven = {store, 1, 1, 1, 1, 1, 1, 0, (void*[]){&out, &(int){7}}};
    CHECK(cuGraphExecKernelNodeSetParams(executable, nodes[0], &seven));
    printf("updated: %d", result_of(executable));
    CHECK(cuGraphExecUpdate(executable, graphs[1], &(CUgraphExecUpdateResultInfo){0}));
    for (int i = 0; i < 2; i++) CHECK(cuGraphDestroy(graphs[i]));
    printf(" %d\n", result_of(executable));
    CHECK(cuGraphExecDestroy(executable));
}

int main(void) {
    use_device(0);
    CUmodule common, conditions;
    CHECK(cuModuleLoad(&common, "kernels.ptx"));
    CHECK(cuModuleLoad(&conditions, "conditions.ptx"));
    CHECK(cuModuleGetFunction(&store, common, "store"));
    CHECK(cuModuleGetFunction(&set, conditions, "set_condition"));
    CHECK(cuModuleGetFunction(&count_round, conditions, "count_round"));
    out = device_ints(1, 0), stream = new_stream();
    choose("if", CU_GRAPH_COND_TYPE_IF, 1, 3);
    choose("if and else", CU_GRAPH_COND_TYPE_IF, 2, 3);
    choose("switch", CU_GRAPH_COND_TYPE_SWITCH, 3, 4);
    loop();
    update();
    CHECK(cuModuleUnload(common));
    CHECK(cuModuleUnload(conditions));
}
