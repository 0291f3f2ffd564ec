#include "opencl-new-forward.h"

#include <iostream>

#define CHECK(call)                                                                  \
    if (cl_int error = (call)) {                                                     \
        std::cerr << "OpenCL error " << error << " on line " << __LINE__ << "\n";    \
        exit(1);                                                                     \
    }

constexpr size_t MAPS = 4;  // as in new-forward-kernel.cl
constexpr size_t GROUP = 128;

static size_t count_output_pixels(int H, int W, int K) { return (size_t)(H - K + 1) * (W - K + 1); }

void OpenCLInterface::conv_forward_opencl_prolog(const float *host_y, const float *host_x, const float *host_k,
                                                 cl_mem *device_y, cl_mem *device_x, cl_mem *device_k,
                                                 int B, int M, int C, int H, int W, int K) {
    const cl_mem_flags uploaded = CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR;
    cl_context context = opencl->context;
    cl_int status;
    *device_x = clCreateBuffer(context, uploaded, sizeof(float) * B * C * H * W, (void *)host_x, &status);
    CHECK(status);
    *device_k = clCreateBuffer(context, uploaded, sizeof(float) * M * C * K * K, (void *)host_k, &status);
    CHECK(status);
    *device_y = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof(float) * B * M * count_output_pixels(H, W, K),
                               nullptr, &status);
    CHECK(status);
}

void OpenCLInterface::conv_forward_opencl(cl_mem device_y, cl_mem device_x, cl_mem device_k,
                                          int B, int M, int C, int H, int W, int K) {
    cl_uint index = 0;
    for (cl_mem buffer : {device_y, device_x, device_k})
        CHECK(clSetKernelArg(opencl->kernel, index++, sizeof buffer, &buffer));
    for (int size : {M, C, H, W, K})
        CHECK(clSetKernelArg(opencl->kernel, index++, sizeof size, &size));
    const size_t local[] = {GROUP, 1, 1};
    const size_t global[] = {(count_output_pixels(H, W, K) + GROUP - 1) / GROUP * GROUP,
                             (M + MAPS - 1) / MAPS, (size_t)B};
    CHECK(clEnqueueNDRangeKernel(opencl->queue, opencl->kernel, 3, nullptr, global, local, 0, nullptr, nullptr));
}

void OpenCLInterface::conv_forward_opencl_epilog(float *host_y, cl_mem device_y, cl_mem device_x, cl_mem device_k,
                                                 int B, int M, int C, int H, int W, int K) {
    const size_t bytes = sizeof(float) * B * M * count_output_pixels(H, W, K);
    CHECK(clEnqueueReadBuffer(opencl->queue, device_y, CL_TRUE, 0, bytes, host_y, 0, nullptr, nullptr));
    for (cl_mem buffer : {device_y, device_x, device_k})
        CHECK(clReleaseMemObject(buffer));
}
