__kernel void racy(__global float *y, int diverge) {
    __local float tile[4];
    tile[get_local_id(0)] = 1;
    y[get_local_id(0)] = tile[3 - get_local_id(0)];
    if (get_local_id(0) >= diverge)
        barrier(CLK_LOCAL_MEM_FENCE);
}
