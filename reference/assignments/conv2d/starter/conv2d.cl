// TODO: add the sizes that you need as arguments, and compute the output.
__kernel void conv2d(__global const float *input, __global const float *weight,
                     __global const float *bias, __global float *output)
{
}
