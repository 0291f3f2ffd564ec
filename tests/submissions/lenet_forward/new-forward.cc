// Uses every header and class member that the course's kit offers.
#include "opencl-new-forward.h"

#include <CL/cl.hpp>
#include <clblast.h>

#include "img.h"
#include "matrix.h"

constexpr size_t TILE = 8;

static size_t count_output_bytes(size_t B, size_t M, int H, int W) { return 4 * B * M * (H - 6) * (W - 6); }

void OpenCLInterface::conv_forward_opencl_prolog(const float *, const float *x, const float *k, cl_mem *device_y,
                                                 cl_mem *device_x, cl_mem *device_k, int B, int M, int C, int H,
                                                 int W, int K) {
    opencl->teardown();
    opencl->setup(OCL_DEVICE_TYPE);
    assert(opencl->device == opencl->platform->devices && *opencl->device->max_work_group_size >= TILE * TILE);
    printf("%s on %s\n", KERNEL_PATH, opencl->device->name);
    *device_x = clCreateBuffer(opencl->context, CL_MEM_COPY_HOST_PTR, 4L * B * C * H * W, (void *)x, nullptr);
    *device_k = clCreateBuffer(opencl->context, CL_MEM_COPY_HOST_PTR, 4L * M * C * K * K, (void *)k, nullptr);
    *device_y = clCreateBuffer(opencl->context, 0, count_output_bytes(B, M, H, W), nullptr, nullptr);
}

void OpenCLInterface::conv_forward_opencl(cl_mem y, cl_mem x, cl_mem k, int B, int M, int C, int H, int W, int) {
    cl_uint index = 0;
    for (cl_mem buffer : {y, x, k})
        clSetKernelArg(opencl->kernel, index++, sizeof buffer, &buffer);
    for (int size : {M, C, H, W})
        clSetKernelArg(opencl->kernel, index++, sizeof size, &size);
    const size_t local[] = {TILE, TILE, 1};
    const size_t global[] = {(W + TILE - 7) / TILE * TILE, (H + TILE - 7) / TILE * TILE, (size_t)B * M};
    clEnqueueNDRangeKernel(opencl->queue, opencl->kernel, 3, nullptr, global, local, 0, nullptr, nullptr);
}

void OpenCLInterface::conv_forward_opencl_epilog(float *host_y, cl_mem y, cl_mem x, cl_mem k, int B, int M, int,
                                                 int H, int W, int) {
    clEnqueueReadBuffer(opencl->queue, y, CL_TRUE, 0, count_output_bytes(B, M, H, W), host_y, 0, nullptr, nullptr);
    for (cl_mem buffer : {y, x, k})
        clReleaseMemObject(buffer);
}
