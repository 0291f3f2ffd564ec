// Each work-item computes one pixel of MAPS output maps, so every input that it loads is used MAPS times.
// Neighbouring work-items take neighbouring pixels, so their reads coalesce.
#define MAPS 4  // as in new-forward.cc

__kernel void conv_forward_kernel(__global float *y, __global const float *x, __global const float *k,
                                  int M, int C, int H, int W, int K)
{
    const int out_w = W - K + 1, pixels = (H - K + 1) * out_w;
    const int pixel = get_global_id(0), first = get_global_id(1) * MAPS;
    const size_t b = get_global_id(2);
    if (pixel >= pixels)
        return;

    x += b * C * H * W + pixel / out_w * W + pixel % out_w;
    float sums[MAPS] = {0};
    for (int c = 0; c < C; c++)
        for (int p = 0; p < K; p++)
            for (int q = 0; q < K; q++) {
                const float value = x[(c * H + p) * W + q];
#pragma unroll
                for (int m = 0; m < MAPS; m++)  // past the last map, repeat it and drop the result
                    sums[m] += value * k[((min(first + m, M - 1) * C + c) * K + p) * K + q];
            }
#pragma unroll
    for (int m = 0; m < MAPS; m++)
        if (first + m < M)
            y[(b * M + first + m) * pixels + pixel] = sums[m];
}
