#include "opencl-new-forward.h"

static void require(cl_int status, const char *step) {
    if (status != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d while %s\n", status, step);
        exit(1);
    }
}

void OpenCL::setup(cl_device_type device_type) {
    const OclPlatformProp *platforms;
    cl_uint platform_count;
    require(OclFindPlatforms(&platforms, &platform_count), "listing the platforms");
    cl_device_id device_id;
    int platform_index, device_index;
    require(OclGetDeviceInfoWithFallback(&device_id, &platform_index, &device_index, device_type), "finding the device");
    platform = const_cast<OclPlatformProp *>(&platforms[platform_index]);
    device = &platform->devices[device_index];

    cl_int status;
    context = clCreateContext(nullptr, 1, &device_id, nullptr, nullptr, &status);
    require(status, "creating the context");
    const cl_queue_properties profiled[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    queue = clCreateCommandQueueWithProperties(context, device_id, profiled, &status);
    require(status, "creating the queue");

    const char *source = OclLoadKernel(KERNEL_PATH);
    program = clCreateProgramWithSource(context, 1, &source, nullptr, &status);
    require(status, "loading new-forward-kernel.cl");
    require(clBuildProgram(program, 1, &device_id, nullptr, nullptr, nullptr), "building new-forward-kernel.cl");
    kernel = clCreateKernel(program, "conv_forward_kernel", &status);
    require(status, "looking for the kernel conv_forward_kernel");
}

void OpenCL::teardown() {
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

// The sizes come in conv2d's order.
void kernelrank_entry(float *const *arrays, const int *n) {
    static OpenCL opencl;
    if (!opencl.context)
        opencl.setup(OCL_DEVICE_TYPE);
    const int B = n[0], C = n[1], H = n[2], W = n[3], M = n[4], K = n[5];
    OpenCLInterface layer{&opencl};
    cl_mem y = nullptr, x = nullptr, k = nullptr;
    layer.conv_forward_opencl_prolog(arrays[2], arrays[0], arrays[1], &y, &x, &k, B, M, C, H, W, K);
    layer.conv_forward_opencl(y, x, k, B, M, C, H, W, K);
    layer.conv_forward_opencl_epilog(arrays[2], y, x, k, B, M, C, H, W, K);
}
