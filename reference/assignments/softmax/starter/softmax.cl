// TODO: compute each row's softmax. exp overflows a float above 88, so shift the row first.
__kernel void softmax(__global const float *input, __global float *output, int m, int n)
{
}
