__kernel void begin_marker() {}

__kernel void end_marker(void) {}

__kernel void unused_marker() {
    int index = get_local_id(0);
    index = index + 1;
}

__kernel void unused_parameters(__global float *x, __local float *tile, long count) {}
