// CLBlast's Convgemm, for benchmarks/peers.py. It has no bias, so it is timed without one.
#include "opencl-functions.hpp"

#include <clblast.h>
#include <cstdlib>

void conv2d_impl(const float *input, const float *weight, const float *bias, float *output, int B, int C,
                 int H, int W, int M, int KH, int KW, int SH, int SW, int DH, int DW) {
    static cl_device_id device;
    static cl_int status = OclGetDeviceWithFallback(&device, OCL_DEVICE_TYPE);
    static cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    static cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, nullptr, &status);
    const size_t pixels = (size_t)((H - DH * (KH - 1) - 1) / SH + 1) * ((W - DW * (KW - 1) - 1) / SW + 1);
    const size_t outputs = pixels * M * B;
    cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4ul * B * C * H * W, (void *)input, &status);
    cl_mem w = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4ul * M * C * KH * KW, (void *)weight, &status);
    cl_mem y = clCreateBuffer(context, 0, 4 * outputs, nullptr, &status);
    if (clblast::Convgemm<float>(clblast::KernelMode::kCrossCorrelation, C, H, W, KH, KW, 0, 0, SH, SW, DH, DW, M, B,
                                 x, 0, w, 0, y, 0, &queue) != clblast::StatusCode::kSuccess)
        exit(1);
    clEnqueueReadBuffer(queue, y, CL_TRUE, 0, 4 * outputs, output, 0, nullptr, nullptr);
    for (size_t i = 0; i < outputs; i++)
        output[i] += bias[i / pixels % M];
    for (cl_mem buffer : {x, w, y})
        clReleaseMemObject(buffer);
}
