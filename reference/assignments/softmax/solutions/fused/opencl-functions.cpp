#include "opencl-functions.hpp"

#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>

#include "kernel.h"

// Build options, which softmax.cl describes. The assignment asks for these defaults.
#ifndef BETA
#define BETA 1
#endif
#ifndef LOG_SOFTMAX
#define LOG_SOFTMAX 0
#endif
static_assert(BETA > 0, "BETA must be positive");

#define CHECK(call)                                                                   \
    if (cl_int failure = (call)) {                                                    \
        std::cerr << "OpenCL error " << failure << " on line " << __LINE__ << "\n";   \
        exit(1);                                                                      \
    }

// A GPU's compute unit has 65,536 registers: 128 for each of 512 work-items, of which the row may take 104.
constexpr size_t MAX_LANES = 512, MAX_HELD = 26;
// Enough loads in flight to keep memory busy, in few enough registers for many groups to run at once.
constexpr size_t USUAL_HELD = 4;

struct Plan {
    size_t lanes, width, held;  // held is 0 if the row is read again for each step
};

static Plan select_plan(cl_device_id device, size_t n) {
    cl_device_type type;
    size_t most_lanes;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, nullptr));
    CHECK(clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof most_lanes, &most_lanes, nullptr));
    if (type & CL_DEVICE_TYPE_CPU)
        return {1, 16, 0};  // a core has wide vectors, and keeps the row in its cache

    const size_t vectors = n % 4 ? (n + 6) / 4 : n / 4;  // a row may begin up to 3 floats into a vector
    size_t lanes = 32;
    while (lanes * USUAL_HELD < vectors && 2 * lanes <= std::min(most_lanes, MAX_LANES))
        lanes *= 2;
    const size_t held = (vectors + lanes - 1) / lanes;
    return {lanes, 4, held <= MAX_HELD ? held : 0};
}

// Each set of options is built once.
static cl_kernel get_kernel(cl_context context, const Plan &plan, int n) {
    std::ostringstream options;
    options << "-DLANES=" << plan.lanes << " -DWIDTH=" << plan.width << " -DLOG_SOFTMAX=" << LOG_SOFTMAX;
    if (plan.held)
        options << " -DHELD=" << plan.held << " -DCOLUMNS=" << n;
    options.precision(9);
    options << " -DBETA=" << std::showpoint << (float)(BETA) << "f";

    static std::map<std::string, cl_kernel> built;
    cl_kernel &kernel = built[options.str()];
    if (!kernel) {
        cl_int status;
        static const char *source = OclLoadKernel("opencl_functions/softmax.cl");
        cl_program program = clCreateProgramWithSource(context, 1, &source, nullptr, &status);
        CHECK(status);
        CHECK(clBuildProgram(program, 0, nullptr, options.str().c_str(), nullptr, nullptr));
        kernel = clCreateKernel(program, "softmax", &status);
        CHECK(status);
    }
    return kernel;
}

void softmax_impl(float *input, float *output, int m, int n) {
    static cl_device_id device;
    static cl_context context;
    static cl_command_queue queue;
    cl_int status;
    if (!queue) {
        CHECK(OclGetDeviceWithFallback(&device, OCL_DEVICE_TYPE));
        context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
        CHECK(status);
        queue = clCreateCommandQueueWithProperties(context, device, nullptr, &status);
        CHECK(status);
    }
    const Plan plan = select_plan(device, n);
    cl_kernel kernel = get_kernel(context, plan, n);

    // The last row's last vector is loaded whole, so the input has room for it.
    const size_t bytes = sizeof(float) * m * n, global = m * plan.lanes;
    cl_mem x = clCreateBuffer(context, CL_MEM_READ_ONLY, bytes + sizeof(float) * plan.width, nullptr, &status);
    CHECK(status);
    cl_mem y = clCreateBuffer(context, CL_MEM_WRITE_ONLY, bytes, nullptr, &status);
    CHECK(status);
    CHECK(clEnqueueWriteBuffer(queue, x, CL_FALSE, 0, bytes, input, 0, nullptr, nullptr));
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    CHECK(clSetKernelArg(kernel, 1, sizeof y, &y));
    CHECK(clSetKernelArg(kernel, 2, sizeof n, &n));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &global, &plan.lanes, 0, nullptr, nullptr));
    CHECK(clEnqueueReadBuffer(queue, y, CL_TRUE, 0, bytes, output, 0, nullptr, nullptr));
    CHECK(clReleaseMemObject(x));
    CHECK(clReleaseMemObject(y));
}
