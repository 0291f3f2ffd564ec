#include "assignment.hpp"
#include "device.h"
#include "kernel.h"

static cl_int status;

static void check(cl_int code) {
    if (code == CL_SUCCESS) return;
    fprintf(stderr, "OpenCL error %d\n", code);
    exit(1);
}

// For calls that return an object and report through `status`.
template <typename Object> static Object checked(Object made) {
    check(status);
    return made;
}

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;

static void set_up() {
    cl_device_id device;
    check(OclGetDeviceWithFallback(&device, OCL_DEVICE_TYPE));
    context = checked(clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status));
    queue = checked(clCreateCommandQueueWithProperties(context, device, nullptr, &status));
    const char *text = OclLoadKernel("src/kernel.cl");
    cl_program program = checked(clCreateProgramWithSource(context, 1, &text, nullptr, &status));
    check(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
    kernel = checked(clCreateKernel(program, "solve", &status));
}

static cl_mem matrix(size_t rows, size_t columns, const float *from = nullptr) {
    const size_t bytes = rows * columns * sizeof(float);
    return checked(clCreateBuffer(context, from ? CL_MEM_COPY_HOST_PTR : 0, bytes, (void *)from, &status));
}

template <typename... Arguments> static void launch(size_t rows, size_t columns, Arguments... arguments) {
    cl_uint next = 0;
    (check(clSetKernelArg(kernel, next++, sizeof arguments, &arguments)), ...);
    const size_t items[] = {columns, rows};
    check(clEnqueueNDRangeKernel(queue, kernel, 2, nullptr, items, nullptr, 0, nullptr, nullptr));
}

void solve(const float *a, const float *b, float *c, int m, int n) {
    if (!kernel) set_up();
    cl_mem on_device[] = {matrix(m, n, a), matrix(1, n, b), matrix(m, n)};
    launch(m, n, on_device[0], on_device[1], on_device[2], m, n);
    check(clEnqueueReadBuffer(queue, on_device[2], CL_TRUE, 0, sizeof(float) * m * n, c, 0, nullptr, nullptr));
    for (cl_mem buffer : on_device) check(clReleaseMemObject(buffer));
}
