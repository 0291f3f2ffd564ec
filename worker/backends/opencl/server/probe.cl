// A fixed amount of arithmetic. If it runs slower than usual, another process is using the device.
__kernel void probe(__global float *output, int iteration_count)
{
    float x = get_global_id(0);
    for (int i = 0; i < iteration_count; i++)
        x = x * 0.999f + 0.5f;
    output[get_global_id(0)] = x;
}
