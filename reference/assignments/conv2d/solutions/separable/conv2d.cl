// A k x k filter that is a column times a row can be applied as the row and then the column: 2k
// multiplications in place of k x k. Each pass takes its own axis's stride and dilation.
//
// An output plane is one map of one image. The host takes `count` at a time, from plane `first` on.

typedef struct {
    int batch, channels, height, width, maps, k_h, k_w;
    int stride_h, stride_w, dilation_h, dilation_w, out_h, out_w;
} Shape;

// across[plane][channel][y][x]: every input row under that map's and channel's row of weights
__kernel void horizontal(__global const float *input, __global const float *rows, __global float *across,
                         Shape s, int first, int count)
{
    const int id = get_global_id(0), x = id % s.out_w, line = id / s.out_w, y = line % s.height;
    const int channel = line / s.height % s.channels, plane = line / s.height / s.channels;
    if (plane >= count)
        return;
    const int image = (first + plane) / s.maps, map = (first + plane) % s.maps;
    input += (((size_t)image * s.channels + channel) * s.height + y) * s.width + x * s.stride_w;
    rows += (map * s.channels + channel) * s.k_w;
    float total = 0;
    for (int j = 0; j < s.k_w; j++)
        total += rows[j] * input[j * s.dilation_w];
    across[id] = total;
}

// Applies the columns to `across`, and adds up the channels and the bias.
__kernel void vertical(__global const float *across, __global const float *columns, __global const float *bias,
                       __global float *output, Shape s, int first, int count)
{
    const int id = get_global_id(0), x = id % s.out_w, y = id / s.out_w % s.out_h;
    const int plane = id / s.out_w / s.out_h, map = (first + plane) % s.maps;
    if (plane >= count)
        return;
    across += (plane * s.channels * s.height + y * s.stride_h) * s.out_w + x;
    columns += map * s.channels * s.k_h;
    float total = 0;
    for (int c = 0; c < s.channels; c++, across += s.height * s.out_w)
        for (int i = 0; i < s.k_h; i++)
            total += *columns++ * across[i * s.dilation_h * s.out_w];
    output[(size_t)first * s.out_h * s.out_w + id] = total + bias[map];
}

// For every other filter: one work-item per output.
__kernel void direct(__global const float *input, __global const float *weight,
                     __global const float *bias, __global float *output, Shape s)
{
    const int id = get_global_id(0), pixels = s.out_h * s.out_w;
    const int pixel = id % pixels, map = id / pixels % s.maps, image = id / pixels / s.maps;
    if (image >= s.batch)
        return;
    input += (size_t)image * s.channels * s.height * s.width
             + pixel / s.out_w * s.stride_h * s.width + pixel % s.out_w * s.stride_w;
    weight += map * s.channels * s.k_h * s.k_w;
    float total = 0;
    for (int c = 0; c < s.channels; c++, input += s.height * s.width)
        for (int i = 0; i < s.k_h; i++)
            for (int j = 0; j < s.k_w; j++)
                total += *weight++ * input[i * s.dilation_h * s.width + j * s.dilation_w];
    output[id] = total + bias[map];
}
