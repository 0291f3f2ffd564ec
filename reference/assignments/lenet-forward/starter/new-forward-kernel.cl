// TODO: y[b][m][h][w] is the sum over c, p and q of x[b][c][h + p][w + q] * k[m][c][p][q].
__kernel void conv_forward_kernel(__global float *y, __global const float *x, __global const float *k,
                                  int B, int M, int C, int H, int W, int K)
{
}
