#pragma once

#include "device.h"
#include "kernel.h"

#define KERNEL_PATH "src/layer/custom/new-forward-kernel.cl"

// The harness calls setup() before your code runs. Do not release these members.
class OpenCL {
  public:
    cl_program program;  // built from KERNEL_PATH
    cl_kernel kernel;    // conv_forward_kernel
    cl_command_queue queue;
    cl_context context;

    OclPlatformProp *platform;
    OclDeviceProp *device;

    // Creates the members on a device of `device_type`, or else on the first device. Exits on an error.
    void setup(cl_device_type device_type);

    // Releases the kernel, the program, the queue and the context.
    void teardown();
};
