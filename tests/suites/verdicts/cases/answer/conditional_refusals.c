// Wrong: conditional nodes that break the rules of cuda.h and the programming guide.
//| stdout = ["sizes: 1 1 1", "handles: 1 1 1", "copies: 801 801 801", "unused: 1 5", "bodies: 1 1"]
#include "conditions.h"

static CUgraph body_of_new(CUgraph* graph) {
    *graph = new_graph();
    Condition handle = new_condition(*graph, 1);
    return add_conditional(*graph, NULL, handle, CU_GRAPH_COND_TYPE_IF, 1).bodies[0];
}

int main(void) {
    use_device(0);
    CUgraph graph = new_graph(), other = new_graph(), clone;
    Condition handle = new_condition(graph, 0);
    CUgraphNode node;
    CUgraphExec executable;

    printf("sizes: %d", add_conditional(graph, NULL, handle, CU_GRAPH_COND_TYPE_IF, 3).result);
    printf(" %d", add_conditional(graph, NULL, handle, CU_GRAPH_COND_TYPE_WHILE, 2).result);
    printf(" %d\n", add_conditional(graph, NULL, handle, CU_GRAPH_COND_TYPE_SWITCH, 0).result);

    printf("handles: %d", add_conditional(graph, NULL, 0, CU_GRAPH_COND_TYPE_IF, 1).result);
    printf(" %d", add_conditional(other, NULL, handle, CU_GRAPH_COND_TYPE_IF, 1).result);
    CHECK(add_conditional(graph, NULL, handle, CU_GRAPH_COND_TYPE_IF, 1).result);
    printf(" %d\n", add_conditional(graph, NULL, handle, CU_GRAPH_COND_TYPE_IF, 1).result);

    instantiate(graph);
    printf("copies: %d", cuGraphClone(&clone, graph));
    printf(" %d", cuGraphAddChildGraphNode(&node, other, NULL, 0, graph));
    printf(" %d\n", cuGraphInstantiate(&executable, graph, 0));

    new_condition(other, 0);
    CUDA_GRAPH_INSTANTIATE_PARAMS params = {0};
    printf("unused: %d", cuGraphInstantiateWithParams(&executable, other, &params));
    printf(" %d\n", params.result_out);

    CHECK(cuGraphAddHostNode(&node, body_of_new(&graph), NULL, 0, &(CUDA_HOST_NODE_PARAMS){do_nothing}));
    printf("bodies: %d", cuGraphInstantiate(&executable, graph, 0));
    int pageable;
    CUDA_MEMCPY3D copy = {
        .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = device_ints(1, 0),
        .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = &pageable,
        .WidthInBytes = 4, .Height = 1, .Depth = 1,
    };
    CHECK(cuGraphAddMemcpyNode(&node, body_of_new(&graph), NULL, 0, &copy, current_context()));
    printf(" %d\n", cuGraphInstantiate(&executable, graph, 0));
}
