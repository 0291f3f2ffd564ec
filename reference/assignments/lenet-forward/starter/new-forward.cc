#include "opencl-new-forward.h"

#include <iostream>

#define CHECK(call)                                                                  \
    if (cl_int error = (call)) {                                                     \
        std::cerr << "OpenCL error " << error << " on line " << __LINE__ << "\n";    \
        exit(1);                                                                     \
    }

void OpenCLInterface::conv_forward_opencl_prolog(const float *host_y, const float *host_x, const float *host_k,
                                                 cl_mem *device_y, cl_mem *device_x, cl_mem *device_k,
                                                 int B, int M, int C, int H, int W, int K) {
    // TODO: create the buffers in opencl->context, and upload x and k. The header gives their shapes.
}

void OpenCLInterface::conv_forward_opencl(cl_mem device_y, cl_mem device_x, cl_mem device_k,
                                          int B, int M, int C, int H, int W, int K) {
    // TODO: set the arguments of opencl->kernel, and launch it on opencl->queue.
}

void OpenCLInterface::conv_forward_opencl_epilog(float *host_y, cl_mem device_y, cl_mem device_x, cl_mem device_k,
                                                 int B, int M, int C, int H, int W, int K) {
    // TODO: read the result into host_y, and release the buffers.
}
