// One work-item for each element of c.
__kernel void solve(__global const float *a, __global const float *b, __global float *c, int m, int n) {
    const int column = get_global_id(0), row = get_global_id(1);
    const float value = a[row * n + column] + b[column];
    c[row * n + column] = value;
}
