// Under a minute on any recent core.
__kernel void spin(__global float *y) {
    float x = y[0];
    for (long i = 0; i < 6000000000L; i++)
        x = x * 0.5f + 1;
    y[get_global_id(0)] = x;
}
