__kernel void round_to_half(__global float *x) {
    ushort bits;
    vstore_half(x[get_global_id(0)], 0, (half *)&bits);
    x[get_global_id(0)] = vload_half(0, (half *)&bits);
}
