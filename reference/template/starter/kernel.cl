__kernel void solve(__global const float *a, __global const float *b, __global float *c, int m, int n) {
    // TODO: compute c.
}
