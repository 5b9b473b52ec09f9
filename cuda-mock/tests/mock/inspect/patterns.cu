// nvrtc: -lineinfo -arch=compute_80
// Each kernel runs as one warp, and each thread accesses the element that `indices` gives it. A
// thread whose index is negative takes no part. `record_counters.py` has the patterns of indices.

#define KERNEL(name) extern "C" __global__ void name(const int* indices, char* data)
#define START \
    __shared__ __align__(128) uint4 tile[1024]; \
    const int i = indices[threadIdx.x]
// The barrier keeps the compilers from merging one access with the next.
#define STEP(access) \
    if (i >= 0) access; \
    __syncthreads()
#define GLOBAL(T) ((T*)data + i)
#define SHARED(T) ((T*)tile + i)
#define ADDRESS(T) (unsigned)__cvta_generic_to_shared(SHARED(T))

typedef unsigned long long u64;

KERNEL(bytes1) {
    START;
    char value;
    STEP(value = *GLOBAL(char));
    STEP(*SHARED(char) = value);
    STEP(value = *SHARED(char));
    STEP(*GLOBAL(char) = value);
}

KERNEL(bytes4) {
    START;
    int value;
    STEP(value = *GLOBAL(int));
    STEP(*SHARED(int) = value);
    STEP(value = *SHARED(int));
    STEP(*GLOBAL(int) = value);
    STEP(value = atomicAdd(GLOBAL(int), value));
    STEP(value = atomicAdd(SHARED(int), value));
    STEP(atomicAdd(GLOBAL(int), value));
}

KERNEL(bytes8) {
    START;
    u64 value;
    STEP(value = *GLOBAL(u64));
    STEP(*SHARED(u64) = value);
    STEP(value = *SHARED(u64));
    STEP(*GLOBAL(u64) = value);
    STEP(value = atomicAdd(GLOBAL(u64), value));
    STEP(value = atomicExch(SHARED(u64), value));
    STEP(atomicAdd(GLOBAL(u64), value));
}

KERNEL(bytes16) {
    START;
    uint4 value;
    STEP(value = *GLOBAL(uint4));
    STEP(*SHARED(uint4) = value);
    STEP(value = *SHARED(uint4));
    STEP(*GLOBAL(uint4) = value);
}

// Other atomics on shared memory. Adding 1 has an instruction of its own, which gives no result.
KERNEL(atomics) {
    START;
    STEP(*SHARED(int) = 0);
    STEP(atomicAdd(SHARED(int), 1));
    STEP(atomicMax(SHARED(int), i));
    STEP(atomicCAS(SHARED(int), -1, i));
    STEP(data[threadIdx.x] = atomicAdd(SHARED(int), 1));
}

#define COPY(cache, T) \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], %2; cp.async.wait_all;" \
                 :: "r"(ADDRESS(T)), "l"(GLOBAL(T)), "n"(sizeof(T)) : "memory")

KERNEL(copies) {
    START;
    STEP(COPY("ca", int));
    STEP(COPY("ca", u64));
    STEP(COPY("ca", uint4));
    STEP(COPY("cg", uint4));
}

#define MATRICES(count, registers) \
    asm volatile("ldmatrix.sync.aligned.m8n8." count ".shared.b16 {" registers "}, [%4];" \
                 : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w) : "r"(ADDRESS(uint4)) : "memory"); \
    sum += a.x + a.y + a.z + a.w

// Every thread must take part.
KERNEL(matrices) {
    START;
    uint4 a = {};
    unsigned sum = 0;
    STEP(*SHARED(uint4) = a);
    MATRICES("x1", "%0");
    MATRICES("x2", "%0, %1");
    MATRICES("x4", "%0, %1, %2, %3");
    ((unsigned*)data)[threadIdx.x] = sum;
}

// Threads leave the loop in different rounds.
KERNEL(rounds) {
    const int i = indices[threadIdx.x];
    int round = 0;
#pragma unroll 1
    do {
        ((volatile int*)data)[threadIdx.x] = round;
    } while (round++ < i % 8);
}
