// Wrong: tensor maps that each break one of the driver's rules, among ones that it takes.
// Expected: each refusal has its code, and a warning that names the argument.
//| stdout = ["tiled: 0 0 0 1 1 1 1 1 1 1 1 1 0 1 1 1 1", "im2col: 0 0 1 1 1 1 1 1", "wide: 0", "moved: 0 0 1", "no context: 201"]
//| has.stderr = [
//|     "tensorRank is 6, but must be 1 to 5", "which is no multiple of 16",
//|     "globalDim[1] is 4294967297", "globalStrides[0] is 264 bytes", "boxDim[1] is 257",
//|     "rows of 12 bytes", "over the 64 that the swizzle spans", "elementStrides[1] is 9",
//|     "asks for NaN", "need compute capability 10.0",
//|     "pixelBoxLowerCorner[1] is -129, but must be -128 to 127", "no pixel along dimension 1",
//|     "channelsPerPixel is 257", "pixelsPerColumn is 1025",
//| ]
#include "common.h"

typedef struct {
    CUtensorMap* map;
    int type, rank;
    char* address;
    cuuint64_t sizes[5], strides[4];
    cuuint32_t box[5], steps[5];
    int lower[3], upper[3], channels, pixels, interleave, swizzle, promotion, fill;
} Arguments;

// Macros, since a line of the program gets one warning.
#define tiled(a)                                                                        \
    cuTensorMapEncodeTiled(a.map, a.type, a.rank, a.address, a.sizes, a.strides, a.box, \
                           a.steps, a.interleave, a.swizzle, a.promotion, a.fill)
#define im2col(a)                                                                            \
    cuTensorMapEncodeIm2col(a.map, a.type, a.rank, a.address, a.sizes, a.strides, a.lower,   \
                            a.upper, a.channels, a.pixels, a.steps, a.interleave, a.swizzle, \
                            a.promotion, a.fill)

#define TRY(encode, ...)          \
    do {                          \
        Arguments a = right;      \
        __VA_ARGS__;              \
        printf(" %d", encode(a)); \
    } while (0)

int main(void) {
    use_device(0);
    static CUtensorMap maps[2];
    char* memory = (char*)device_ints(64 * 64, 0);
    Arguments right = {
        maps, CU_TENSOR_MAP_DATA_TYPE_INT32, 4, memory, {64, 4, 4, 4}, {256, 1024, 4096},
        {32, 1, 1, 1}, {1, 1, 1, 1}, .channels = 32, .pixels = 16,
    };

    printf("tiled:");
    TRY(tiled, a.address = NULL, a.swizzle = CU_TENSOR_MAP_SWIZZLE_128B);
    TRY(tiled, a.sizes[1] = 1ull << 32, a.box[1] = 256, a.steps[1] = 8, a.strides[1] = 0);
    TRY(tiled, a.map = (CUtensorMap*)((char*)maps + 32));
    TRY(tiled, a.rank = 6);
    TRY(tiled, a.address += 8);
    TRY(tiled, a.sizes[1] = (1ull << 32) + 1);
    TRY(tiled, a.strides[0] = 264);
    TRY(tiled, a.strides[2] = 1ull << 40);
    TRY(tiled, a.box[1] = 257);
    TRY(tiled, a.box[0] = 3);
    TRY(tiled, a.swizzle = CU_TENSOR_MAP_SWIZZLE_64B);
    TRY(tiled, a.steps[1] = 9);
    TRY(tiled, a.interleave = CU_TENSOR_MAP_INTERLEAVE_32B);
    TRY(tiled, a.interleave = CU_TENSOR_MAP_INTERLEAVE_16B, a.rank = 2);
    TRY(tiled, a.fill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA);
    TRY(tiled, a.type = CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B);
    TRY(tiled, a.promotion = 4);

    printf("\nim2col:");
    TRY(im2col, a.lower[1] = -128, a.upper[1] = 127, a.upper[0] = -3, a.pixels = 1024);
    TRY(im2col, a.rank = 3, a.lower[0] = -32768, a.channels = 256);
    TRY(im2col, a.rank = 2);
    TRY(im2col, a.lower[1] = -129);
    TRY(im2col, a.upper[0] = -4);
    TRY(im2col, a.channels = 257);
    TRY(im2col, a.pixels = 1025);
    TRY(im2col, a.swizzle = CU_TENSOR_MAP_SWIZZLE_32B);

    printf("\nwide: %d\n",
           cuTensorMapEncodeIm2colWide(maps, right.type, 4, memory, right.sizes, right.strides, 0, 0,
                                       32, 16, right.steps, 0, 0, CU_TENSOR_MAP_SWIZZLE_128B, 0, 0));

    Arguments moved = right;
    moved.map = maps + 1, moved.address += 16;
    CHECK(tiled(right));
    CHECK(tiled(moved));
    printf("moved: %d", cuTensorMapReplaceAddress(maps, memory + 16));
    printf(" %d", memcmp(maps, maps + 1, sizeof *maps));
    printf(" %d\n", cuTensorMapReplaceAddress(maps, memory + 4));

    CHECK(cuCtxSetCurrent(NULL));
    printf("no context: %d\n", tiled(right));
}
