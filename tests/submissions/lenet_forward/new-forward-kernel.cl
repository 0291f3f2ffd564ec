// A tile that is sized for 7 x 7 filters only, beside marker kernels like those of the course's starter.
#define TILE 8
#define FILTER 7
#define SPAN (TILE + FILTER - 1)

__kernel void first_marker() {}

__kernel void second_marker() {}

__kernel void conv_forward_kernel(__global float *y, __global const float *x, __constant float *k,
                                  int M, int C, int H, int W) {
    __local float tile[SPAN * SPAN];
    const int b = get_global_id(2) / M, m = get_global_id(2) % M;
    const int left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
    const int column = get_local_id(0), row = get_local_id(1);
    float sum = 0;
    for (int c = 0; c < C; c++) {
        for (int i = row * TILE + column; i < SPAN * SPAN; i += TILE * TILE)
            tile[i] = x[((b * C + c) * H + min(top + i / SPAN, H - 1)) * W + min(left + i % SPAN, W - 1)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < FILTER * FILTER; i++)
            sum += tile[(row + i / FILTER) * SPAN + column + i % FILTER] * k[(m * C + c) * FILTER * FILTER + i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const int out_h = H - FILTER + 1, out_w = W - FILTER + 1;
    if (top + row < out_h && left + column < out_w)
        y[((b * M + m) * out_h + top + row) * out_w + left + column] = sum;
}
