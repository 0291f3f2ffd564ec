// Convolution as one matrix product:
//
//     patches (a row per output pixel)  x  filters (a column per map)  =  product
//
// Each patch ends in a 1 and each filter in its bias, so the product includes the bias. Zeros pad both
// matrices to whole tiles. The host takes `count` rows at a time, from row `first` on.

#define TILE_ROWS 64  // also the size of a work-group
#define TILE 16

typedef struct {
    int batch, channels, height, width, maps, k_h, k_w;
    int stride_h, stride_w, dilation_h, dilation_w, out_h, out_w;
} Shape;

__kernel void reshape_weights(__global const float *weight, __global const float *bias,
                              __global float *filters, Shape s, int depth, int columns)
{
    const int id = get_global_id(0), map = id % columns, k = id / columns;
    const int taps = s.channels * s.k_h * s.k_w;
    if (map >= s.maps || k > taps)
        filters[id] = 0;
    else
        filters[id] = k == taps ? bias[map] : weight[map * taps + k];
}

// A work-item copies one strip of a patch: the pixels under one row of one channel's filter.
// One more work-item per patch writes the 1 and the padding.
__kernel void im2col(__global const float *input, __global float *patches, Shape s, int depth,
                     int first, int count)
{
    const int id = get_global_id(0), strips = s.channels * s.k_h;
    const int strip = id % (strips + 1), row = id / (strips + 1);
    __global float *to = patches + row * depth + strip * s.k_w;
    if (strip == strips || row >= count) {
        const int length = strip == strips ? depth - strips * s.k_w : s.k_w;
        for (int j = 0; j < length; j++)
            to[j] = j == 0 && row < count;
        return;
    }
    const int line = (first + row) / s.out_w, image = line / s.out_h;
    const int y = line % s.out_h * s.stride_h + strip % s.k_h * s.dilation_h;
    const int x = (first + row) % s.out_w * s.stride_w;
    input += (((size_t)image * s.channels + strip / s.k_h) * s.height + y) * s.width + x;
    for (int j = 0; j < s.k_w; j++)
        to[j] = input[j * s.dilation_w];
}

// A filter that covers its input has one patch per image, and that patch is the image as it lies.
__kernel void im2col_reduced(__global const float *input, __global float *patches, Shape s, int depth,
                             int first, int count)
{
    const int id = get_global_id(0), k = id % depth, row = id / depth;
    const int taps = s.channels * s.height * s.width;
    if (row >= count || k > taps)
        patches[id] = 0;
    else
        patches[id] = k == taps ? 1.0f : input[(size_t)(first + row) * taps + k];
}

// A work-group computes TILE_ROWS x TILE of c = a x b, and each work-item keeps one row of that in
// registers. The group walks along the depth, loading a tile of each matrix into local memory per step.
__kernel void gemm(__global const float *a, __global const float *b, __global float *c, int depth, int columns)
{
    __local float a_tile[TILE_ROWS][TILE + 1];  // the + 1 puts each row's start in another bank
    __local float b_tile[TILE][TILE];
    const int me = get_local_id(0), group = get_group_id(0), across = columns / TILE;
    const int top = group / across * TILE_ROWS, left = group % across * TILE;

    float16 total = 0;
    for (int start = 0; start < depth; start += TILE) {
        // Neighbours load neighbouring floats, whichever of them will use those.
        for (int i = me / TILE; i < TILE_ROWS; i += TILE_ROWS / TILE)
            a_tile[i][me % TILE] = a[(top + i) * depth + start + me % TILE];
        for (int k = me / TILE; k < TILE; k += TILE_ROWS / TILE)
            b_tile[k][me % TILE] = b[(start + k) * columns + left + me % TILE];
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (int k = 0; k < TILE; k++)
            total += a_tile[me][k] * vload16(0, b_tile[k]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    vstore16(total, 0, c + (top + me) * columns + left);
}

// The product has a pixel's maps side by side, and the output wants a plane per map.
__kernel void col2im(__global const float *product, __global float *output, Shape s, int columns,
                     int first, int count)
{
    const int id = get_global_id(0), row = id % count, map = id / count;
    if (map >= s.maps)
        return;
    const int pixels = s.out_h * s.out_w, image = (first + row) / pixels, pixel = (first + row) % pixels;
    output[((size_t)image * s.maps + map) * pixels + pixel] = product[row * columns + map];
}
