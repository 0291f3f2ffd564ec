#pragma OPENCL EXTENSION cl_khr_global_int32_base_atomics : enable
#pragma OPENCL FP_CONTRACT OFF

typedef __global float *Floats;

__constant float FACTORS[3] = {2.0f, 4.0f, 0.125f};

float scale(float value, int index) { return value * FACTORS[index]; }

static inline float scale_by_all(float value) { return scale(scale(scale(value, 0), 1), 2); }

#define DECLARE_COPY(suffix) \
    __kernel __attribute__((reqd_work_group_size(4, 1, 1))) void copy_##suffix(Floats source, Floats target, int count)

DECLARE_COPY(scaled) {
    if (get_global_id(0) < count)
        target[get_global_id(0)] = scale_by_all(source[get_global_id(0)]);
}

#define DECLARE_MARKER(name) __kernel void name() {}
DECLARE_MARKER(marker)
