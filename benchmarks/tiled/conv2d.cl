// A quick submission, for measuring how steady the clock is under a millisecond.
// With the shape as build constants, each work-item keeps COLUMNS x MAPS outputs in registers.
#ifdef C
__kernel void tiled(__global const float *restrict x, __constant float *restrict w,
                    __constant float *restrict bias, __global float *restrict y, int items)
{
    const int item = get_global_id(0), across = (OW + COLUMNS - 1) / COLUMNS;
    if (item >= items)
        return;
    const int column = min(item % across * COLUMNS, OW - COLUMNS);
    const int row = item / across % OH, image = item / across / OH;

    float sums[MAPS][COLUMNS];
#pragma unroll
    for (int m = 0; m < MAPS; m++)
#pragma unroll
        for (int t = 0; t < COLUMNS; t++)
            sums[m][t] = bias[m];
    for (int c = 0; c < C; c++)
        for (int i = 0; i < K; i++) {
            __global const float *line = x + ((image * C + c) * (OH + K - 1) + row + i) * (OW + K - 1) + column;
#pragma unroll
            for (int j = 0; j < K; j++)
#pragma unroll
                for (int m = 0; m < MAPS; m++)
#pragma unroll
                    for (int t = 0; t < COLUMNS; t++)
                        sums[m][t] += line[t + j] * w[((m * C + c) * K + i) * K + j];
        }
#pragma unroll
    for (int m = 0; m < MAPS; m++)
#pragma unroll
        for (int t = 0; t < COLUMNS; t++)
            y[((image * MAPS + m) * OH + row) * OW + column + t] = sums[m][t];
}
#else
__kernel void general(__global const float *x, __global const float *w, __global const float *bias,
                      __global float *y, int items, int16 n)
{
    const int item = get_global_id(0);
    if (item >= items)
        return;
    const int column = item % n.sc, row = item / n.sc % n.sb, plane = item / n.sc / n.sb;
    float sum = bias[plane % n.s4];
    w += plane % n.s4 * n.s1 * n.s5 * n.s6;
    for (int c = 0; c < n.s1; c++)
        for (int i = 0; i < n.s5; i++)
            for (int j = 0; j < n.s6; j++)
                sum += *w++ * x[((plane / n.s4 * n.s1 + c) * n.s2 + row * n.s7 + i * n.s9) * n.s3 + column * n.s8 + j * n.sa];
    y[item] = sum;
}
#endif
