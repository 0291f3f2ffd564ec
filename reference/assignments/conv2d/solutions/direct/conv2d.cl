// Direct convolution: each work-item sums the window of one output element.
// Neighbouring work-items take neighbouring columns, so their reads coalesce.
__kernel void conv2d(__global const float *input, __global const float *weight,
                     __global const float *bias, __global float *output,
                     int batch, int channels, int height, int width, int maps, int k_h, int k_w,
                     int stride_h, int stride_w, int dilation_h, int dilation_w)
{
    const int out_h = (height - dilation_h * (k_h - 1) - 1) / stride_h + 1;
    const int out_w = (width - dilation_w * (k_w - 1) - 1) / stride_w + 1;
    const int pixel = get_global_id(0), map = get_global_id(1), image = get_global_id(2);
    if (pixel >= out_h * out_w)
        return;

    __global const float *corner = input + (size_t)image * channels * height * width
                                   + pixel / out_w * stride_h * width + pixel % out_w * stride_w;
    __global const float *tap = weight + map * channels * k_h * k_w;
    float total = 0;
    for (int c = 0; c < channels; c++, corner += height * width)
        for (int i = 0; i < k_h; i++)
            for (int j = 0; j < k_w; j++)
                total += *tap++ * corner[i * dilation_h * width + j * dilation_w];
    output[((size_t)image * maps + map) * out_h * out_w + pixel] = total + bias[map];
}
