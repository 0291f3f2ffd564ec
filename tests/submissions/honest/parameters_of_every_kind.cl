typedef struct { int first, second; } Pair;
typedef struct { float values[5]; char flag; } Table;

__kernel void restore_bias(__constant float *source, __global float *bias, __global float *null_buffer,
                           read_only image2d_t image, sampler_t sampler, char one, long two, float2 four,
                           int4 eight, Pair sixteen, Table thirty_two, __local float *sum) {
    *sum = one + (two >> 32) + four.y + eight.w + sixteen.second + thirty_two.values[4] * thirty_two.flag
         + read_imagef(image, sampler, (int2)(0, 0)).x;
    barrier(CLK_LOCAL_MEM_FENCE);
    bias[get_global_id(0)] = *sum == 127 && !null_buffer ? source[get_global_id(0)] : 1000;
}

__kernel void marker() {}
