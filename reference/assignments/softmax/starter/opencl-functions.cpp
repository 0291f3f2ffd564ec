#include "opencl-functions.hpp"

#include <iostream>

#include "device.h"
#include "kernel.h"

#define CHECK(status)                                                               \
    if (cl_int code = (status)) {                                                   \
        std::cerr << "OpenCL error " << code << " on line " << __LINE__ << "\n";    \
        exit(1);                                                                    \
    }

// input and output are m contiguous rows of n values, and
//     output[i][j] = exp(input[i][j]) / (the sum over k of exp(input[i][k])).
void softmax_impl(float *input, float *output, int m, int n) {
    cl_int err;
    cl_device_id gpu;
    CHECK(OclGetDeviceWithFallback(&gpu, OCL_DEVICE_TYPE));
    cl_context context = clCreateContext(nullptr, 1, &gpu, nullptr, nullptr, &err);
    CHECK(err);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, gpu, nullptr, &err);
    CHECK(err);

    const char *text = OclLoadKernel("opencl_functions/softmax.cl");
    cl_program program = clCreateProgramWithSource(context, 1, &text, nullptr, &err);
    CHECK(err);
    CHECK(clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr));
    cl_kernel kernel = clCreateKernel(program, "softmax", &err);
    CHECK(err);

    // TODO: create buffers, and upload the input.
    // TODO: set the kernel's arguments and launch it.
    // TODO: read the result into output, and release the buffers.

    CHECK(clFinish(queue));
    CHECK(clReleaseKernel(kernel));
}
