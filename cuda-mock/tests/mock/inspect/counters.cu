// nvrtc: -lineinfo
// Ten kernels whose counts NVIDIA's guides work out. Each runs as one block of 32 by 32 threads.
//
// A comment gives its line's counts for each request or warp: the sectors or the wavefronts, then
// the ideal; or whether the warp diverges. `advice.rs` holds the mock to them.
//
// `counters.txt` has a GPU's counters for these kernels, by the numbers of their lines, and
// `hardware.rs` holds the mock to those too. After a change here, run `record_counters.py`.

#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out)
#define X threadIdx.x
#define Y threadIdx.y
#define I (Y * 32 + X)

// Best Practices Guide, "A Simple Access Pattern": four sectors, in any order, however few of their
// words are wanted.
KERNEL(simple) {
    float sum = in[I]; // sectors 4 4
    sum += in[1024 + Y * 32 + (X * 5) % 32]; // sectors 4 4
    sum += in[2048 + (I & ~1u)]; // sectors 4 4
    sum += in[3072 + Y]; // sectors 1 1
    out[I] = sum; // sectors 4 4
}

// "A Sequential but Misaligned Access Pattern": five, unless the offset is a multiple of eight words.
KERNEL(offset) {
    float sum = in[I + 1]; // sectors 5 4
    sum += in[I + 8]; // sectors 4 4
    out[I + 31] = sum; // sectors 5 4
}

// "Strided Accesses": a stride of two is half wasted, and at worst each thread has its own sector.
KERNEL(strided) {
    float sum = in[I * 2]; // sectors 8 4
    sum += in[I * 8]; // sectors 32 4
    out[I * 32] = sum; // sectors 32 4
}

// Programming Guide, "Device Memory Accesses": words of 8 and 16 bytes are one request each.
KERNEL(wide) {
    float2 two = ((const float2*)in)[I]; // sectors 8 8
    float4 four = ((const float4*)in)[1024 + I]; // sectors 16 16
    out[I] = two.x + two.y + four.x + four.y + four.z + four.w; // sectors 4 4
}

// Best Practices Guide, "Shared Memory in Matrix Multiplication (C=AA^T)": a column of a 32 by 32
// tile is in one bank.
KERNEL(transpose) {
    __shared__ float tile[32][32];
    float value = in[I];
    tile[X][Y] = value; // wavefronts 32 1
    __syncthreads();
    value = tile[Y][X]; // wavefronts 1 1
    out[I] = value;
}

// The same section: one more column removes the conflicts.
KERNEL(padded) {
    __shared__ float tile[32][33];
    float value = in[I];
    tile[X][Y] = value; // wavefronts 1 1
    __syncthreads();
    value = tile[Y][X]; // wavefronts 1 1
    out[I] = value;
}

#define FILL(words) \
    __shared__ __align__(16) float words[1024]; \
    words[I] = in[I]; \
    __syncthreads()

// Programming Guide, "Strided Shared Memory Accesses": strides of one and three words have no
// conflict, and one of two has a two-way conflict.
KERNEL(banks) {
    FILL(words);
    float sum = words[X]; // wavefronts 1 1
    sum += words[X * 2]; // wavefronts 2 1
    sum += words[X * 3]; // wavefronts 1 1
    out[I] = sum;
}

// "Irregular Shared Memory Accesses": a permutation has no conflict, nor have threads that share a
// word, even if they want different bytes of it.
KERNEL(broadcast) {
    FILL(words);
    float sum = words[(X * 7 + 3) % 32]; // wavefronts 1 1
    sum += words[X % 3 ? X : 5]; // wavefronts 1 1
    sum += words[X % 2 ? 12 : 20]; // wavefronts 1 1
    sum += ((const unsigned char*)words)[X]; // wavefronts 1 1
    out[I] = sum;
}

// Accesses of 8 bytes conflict only within a half-warp, and those of 16 within a quarter-warp.
// Loads in which neighbours share an address take half as many wavefronts, as NVIDIA's forum says
// in "Unexpected shared memory bank conflict".
KERNEL(wide_banks) {
    FILL(words);
    double sum = ((const double*)words)[X]; // wavefronts 2 2
    sum += ((const double*)words)[X * 2]; // wavefronts 4 2
    sum += ((const double*)words)[X / 2]; // wavefronts 1 1
    float4 a = ((const float4*)words)[X]; // wavefronts 4 4
    float4 b = ((const float4*)words)[X * 2]; // wavefronts 8 4
    float4 c = ((const float4*)words)[Y]; // wavefronts 2 2
    out[I] = sum + a.x * a.y * a.z * a.w + b.x * b.y * b.z * b.w + c.x * c.y * c.z * c.w;
}

// Best Practices Guide, "Branching and Divergence": a condition on threadIdx / warpSize does not
// diverge. The loops and the last store keep the compilers from predicating the branches away.
KERNEL(branches) {
    if (I / 32 % 2) { // diverges 0 1
        while (atomicAdd(out + I, 1.f) < 2.f) {}
    }
    if (I % 2) { // diverges 1 1
        while (atomicAdd(out + 1024 + I, 1.f) < 2.f) {}
    }
    out[2048 + I] = 1;
}
