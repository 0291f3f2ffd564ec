#include "opencl-functions.hpp"

#include <iostream>

#include "device.h"
#include "kernel.h"

#define CHECK(status)                                                               \
    if (cl_int code = (status)) {                                                   \
        std::cerr << "OpenCL error " << code << " on line " << __LINE__ << "\n";    \
        exit(1);                                                                    \
    }

// Arrays are contiguous: input is B x C_in x H x W and already padded, weight is
// C_out x C_in x k_h x k_w, bias is C_out, and output is B x C_out x H_out x W_out, where
//     H_out = (H - dilationH * (k_h - 1) - 1) / strideH + 1, and W_out likewise.
void conv2d_impl(const float *input, const float *weight, const float *bias, float *output,
                 int B, int C_in, int H, int W, int C_out, int k_h, int k_w,
                 int strideH, int strideW, int dilationH, int dilationW) {
    cl_int err;
    cl_device_id gpu;
    CHECK(OclGetDeviceWithFallback(&gpu, OCL_DEVICE_TYPE));
    cl_context context = clCreateContext(nullptr, 1, &gpu, nullptr, nullptr, &err);
    CHECK(err);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, gpu, nullptr, &err);
    CHECK(err);

    const char *text = OclLoadKernel("opencl_functions/conv2d.cl");
    cl_program program = clCreateProgramWithSource(context, 1, &text, nullptr, &err);
    CHECK(err);
    CHECK(clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr));
    cl_kernel kernel = clCreateKernel(program, "conv2d", &err);
    CHECK(err);

    // TODO: create buffers, and upload input, weight and bias.
    // TODO: set the kernel's arguments and launch it.
    // TODO: read the result into output, and release the buffers.

    CHECK(clFinish(queue));
    CHECK(clReleaseKernel(kernel));
}
