#include "opencl-functions.hpp"

#include <iostream>

#include "kernel.h"

#define CHECK(status) check_status(status, __LINE__)

static void check_status(cl_int status, int line) {
    if (status != CL_SUCCESS) {
        std::cerr << "OpenCL error " << status << " on line " << line << "\n";
        exit(1);
    }
}

// Made on the first call and kept, because a build takes far longer than a convolution.
struct Runtime {
    cl_context context;
    cl_command_queue queue;
    cl_kernel kernel;

    Runtime() {
        cl_device_id device;
        cl_int status;
        CHECK(OclGetDeviceWithFallback(&device, OCL_DEVICE_TYPE));
        context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
        CHECK(status);
        queue = clCreateCommandQueueWithProperties(context, device, nullptr, &status);
        CHECK(status);

        char *source = OclLoadKernel("opencl_functions/conv2d.cl");
        cl_program program = clCreateProgramWithSource(context, 1, (const char **)&source, nullptr, &status);
        CHECK(status);
        free(source);
        CHECK(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
        kernel = clCreateKernel(program, "conv2d", &status);
        CHECK(status);
    }

    cl_mem buffer(size_t floats, const float *content) const {
        cl_int status;
        cl_mem_flags flags = content ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_WRITE_ONLY;
        cl_mem made = clCreateBuffer(context, flags, floats * sizeof(float), (void *)content, &status);
        CHECK(status);
        return made;
    }

    template <typename... Values> void set_arguments(Values... values) const {
        cl_uint index = 0;
        (CHECK(clSetKernelArg(kernel, index++, sizeof values, &values)), ...);
    }
};

void conv2d_impl(const float *input, const float *weight, const float *bias, float *output,
                 int B, int C_in, int H, int W, int C_out, int k_h, int k_w,
                 int strideH, int strideW, int dilationH, int dilationW) {
    static const Runtime cl;
    const int H_out = (H - dilationH * (k_h - 1) - 1) / strideH + 1;
    const int W_out = (W - dilationW * (k_w - 1) - 1) / strideW + 1;
    const size_t pixels = (size_t)H_out * W_out, outputs = pixels * C_out * B;

    cl_mem x = cl.buffer((size_t)B * C_in * H * W, input);
    cl_mem w = cl.buffer((size_t)C_out * C_in * k_h * k_w, weight);
    cl_mem b = cl.buffer(C_out, bias);
    cl_mem y = cl.buffer(outputs, nullptr);

    cl.set_arguments(x, w, b, y, B, C_in, H, W, C_out, k_h, k_w, strideH, strideW, dilationH, dilationW);
    const size_t local[] = {128, 1, 1};
    const size_t global[] = {(pixels + 127) / 128 * 128, (size_t)C_out, (size_t)B};
    CHECK(clEnqueueNDRangeKernel(cl.queue, cl.kernel, 3, nullptr, global, local, 0, nullptr, nullptr));
    CHECK(clEnqueueReadBuffer(cl.queue, y, CL_TRUE, 0, outputs * sizeof(float), output, 0, nullptr, nullptr));

    for (cl_mem used : {x, w, b, y})
        CHECK(clReleaseMemObject(used));
}
