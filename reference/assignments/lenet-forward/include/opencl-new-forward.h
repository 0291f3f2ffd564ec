#pragma once

#include "opencl.h"

// The three methods are called in order for each layer. Arrays are contiguous:
//   x  B x C x H x W                      the input
//   k  M x C x K x K                      the filters
//   y  B x M x (H - K + 1) x (W - K + 1)  the output
class OpenCLInterface {
  public:
    OpenCL *opencl;

    // Creates the three buffers, and uploads x and k.
    void conv_forward_opencl_prolog(const float *host_y, const float *host_x, const float *host_k,
                                    cl_mem *device_y, cl_mem *device_x, cl_mem *device_k,
                                    int B, int M, int C, int H, int W, int K);

    // Launches the kernel.
    void conv_forward_opencl(cl_mem device_y, cl_mem device_x, cl_mem device_k,
                             int B, int M, int C, int H, int W, int K);

    // Downloads y, and releases the buffers.
    void conv_forward_opencl_epilog(float *host_y, cl_mem device_y, cl_mem device_x, cl_mem device_k,
                                    int B, int M, int C, int H, int W, int K);
};
