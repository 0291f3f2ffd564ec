__kernel void write_out_of_bounds(__global float *y) {
    y[(1L << 44) + get_global_id(0)] = 1;
}
