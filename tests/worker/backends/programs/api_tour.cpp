// Uses most of the OpenCL API and prints the results. The output must be the same with the client's libOpenCL
// as with the driver. With -DERRORS it also checks the specification's error codes, which drivers do not always
// return. With -DNONPORTABLE it makes only calls that some drivers accept and others may reject.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_gl.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <string>
#include <unistd.h>
#include <vector>

#define EXPECT_EQ(expected, call) expect_equal(expected, call, #call)
#define OK(call) EXPECT_EQ(CL_SUCCESS, call)
#define EXPECT_CREATED(call) expect_created(call, #call)
#define EXPECT_REJECTED(expected, call) expect_equal(expected, (call) ? CL_SUCCESS : status, #call)
#define PRINT_INFO(function, ...) print_info(#__VA_ARGS__, [&](size_t n, void *v, size_t *r) { return function(__VA_ARGS__, n, v, r); })
#define EXPECT_HANDLE(expected, function, ...) expect_handle(expected, #__VA_ARGS__, [&](void *v) { return function(__VA_ARGS__, 8, v, nullptr); })
#define NO_EVENTS 0, nullptr, nullptr

static cl_int status;
static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static const size_t origin[3] = {};

static void expect_equal(cl_int expected, cl_int actual, const char *label) {
    if (expected != actual)
        printf("FAILED %s returned %d, expected %d\n", label, actual, expected);
}

template <typename T> static T expect_created(T object, const char *label) {
    expect_equal(CL_SUCCESS, status, label);
    return object;
}

template <typename Query> static void print_info(const char *label, Query query) {
    size_t size = 0;
    expect_equal(CL_SUCCESS, query(0, nullptr, &size), label);
    std::vector<unsigned char> value(size + 1);
    expect_equal(CL_SUCCESS, query(size, value.data(), nullptr), label);
    printf("%s:", label);
    for (size_t i = 0; i < size; i++)
        printf(" %02x", value[i]);
    puts("");
}

template <typename Query> static void expect_handle(void *expected, const char *label, Query query) {
    void *actual = nullptr;
    expect_equal(CL_SUCCESS, query(&actual), label);
    expect_equal(true, actual == expected, label);
}

static void print_values(const char *label, const float *values, size_t count) {
    printf("%s:", label);
    for (size_t i = 0; i < count; i++)
        printf(" %g", values[i]);
    puts("");
}

static void print_values(const char *label, cl_mem buffer, size_t count) {
    std::vector<float> values(count);
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4 * count, values.data(), NO_EVENTS));
    print_values(label, values.data(), count);
}

static std::vector<float> create_sequence(size_t count) {
    std::vector<float> values(count);
    std::iota(values.begin(), values.end(), 1);
    return values;
}

static cl_mem create_buffer(size_t count, cl_mem_flags flags = 0) {
    return EXPECT_CREATED(clCreateBuffer(context, flags | CL_MEM_COPY_HOST_PTR, 4 * count, create_sequence(count).data(), &status));
}

static cl_program create_program(const char *source) {
    return EXPECT_CREATED(clCreateProgramWithSource(context, 1, &source, nullptr, &status));
}

static const char *SOURCE = R"(
typedef struct { float scale; int shift; char flag; } Settings;
__kernel void reverse(__global float *x, __local float *tile, Settings s, __constant float *extra, float4 v) {
    const int i = get_local_id(0), n = get_local_size(0);
    tile[i] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = tile[n - 1 - i] * s.scale + s.shift + s.flag + v.z + BONUS + (extra ? extra[0] : 0);
}
__kernel void sample(read_only image2d_t in, sampler_t sampler, write_only image2d_t out) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(out, at, 2 * read_imagef(in, sampler, at - (int2)(1, 0)));
}
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void mark(__global float *x) { x[0] = -1; }
)";

static void run_mark_kernel(const char *label, cl_program built_program) {
    cl_kernel kernel = EXPECT_CREATED(clCreateKernel(built_program, "mark", &status));
    cl_mem x = create_buffer(2);
    OK(clSetKernelArg(kernel, 0, sizeof x, &x));
    OK(clEnqueueTask(queue, kernel, NO_EVENTS));
    print_values(label, x, 2);
}

static void set_up() {
    OK(clGetPlatformIDs(1, &platform, nullptr));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    char name[256];
    OK(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, nullptr));
    puts(name);
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    context = EXPECT_CREATED(clCreateContextFromType(properties, CL_DEVICE_TYPE_ALL, nullptr, nullptr, &status));
    const cl_queue_properties profiled[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    queue = EXPECT_CREATED(clCreateCommandQueueWithProperties(context, device, profiled, &status));
}

static void test_contexts() {
    PRINT_INFO(clGetContextInfo, context, CL_CONTEXT_NUM_DEVICES);
    EXPECT_HANDLE(device, clGetContextInfo, context, CL_CONTEXT_DEVICES);
    EXPECT_HANDLE(platform, clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
    PRINT_INFO(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
    EXPECT_HANDLE(context, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT);
}

static void test_programs() {
    const char *parts[] = {SOURCE, SOURCE + 20};
    const size_t lengths[] = {20, 0};
    program = EXPECT_CREATED(clCreateProgramWithSource(context, 2, parts, lengths, &status));
    PRINT_INFO(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_STATUS);
    static std::atomic<int> notified;
    OK(clBuildProgram(program, 1, &device, "-DBONUS=100 -cl-kernel-arg-info", [](cl_program, void *) { notified++; }, &status));
    while (!notified)
        usleep(1000);
    PRINT_INFO(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_STATUS);
    PRINT_INFO(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_OPTIONS);
    PRINT_INFO(clGetProgramBuildInfo, program, device, CL_PROGRAM_BINARY_TYPE);
    PRINT_INFO(clGetProgramInfo, program, CL_PROGRAM_SOURCE);
    PRINT_INFO(clGetProgramInfo, program, CL_PROGRAM_NUM_KERNELS);
    PRINT_INFO(clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);

    cl_program small = create_program("__kernel void mark(__global float *x) { x[0] = -2; }");
    OK(clBuildProgram(small, 0, nullptr, nullptr, nullptr, nullptr));
    size_t size;
    OK(clGetProgramInfo(small, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr));
    const unsigned char *binary = new unsigned char[size];
    OK(clGetProgramInfo(small, CL_PROGRAM_BINARIES, sizeof binary, &binary, nullptr));
    cl_program loaded = EXPECT_CREATED(clCreateProgramWithBinary(context, 1, &device, &size, &binary, nullptr, &status));
    OK(clBuildProgram(loaded, 0, nullptr, nullptr, nullptr, nullptr));
    run_mark_kernel("from a binary", loaded);

    cl_program header = create_program("float value(void);");
    cl_program units[] = {create_program("#include \"value.h\"\n__kernel void mark(__global float *x) { x[0] = value(); }"),
                          create_program("float value(void) { return -3; }")};
    const char *name = "value.h";
    OK(clCompileProgram(units[0], 0, nullptr, "", 1, &header, &name, nullptr, nullptr));
    OK(clCompileProgram(units[1], 0, nullptr, "", 0, nullptr, nullptr, nullptr, nullptr));
    run_mark_kernel("linked", EXPECT_CREATED(clLinkProgram(context, 0, nullptr, "", 2, units, nullptr, nullptr, &status)));

    cl_program invalid_program = create_program("__kernel void bad() { missing_name; }");
    EXPECT_EQ(CL_BUILD_PROGRAM_FAILURE, clBuildProgram(invalid_program, 0, nullptr, nullptr, nullptr, nullptr));
    char log[4096];
    OK(clGetProgramBuildInfo(invalid_program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, nullptr));
    EXPECT_EQ(true, strstr(log, "missing_name") != nullptr);
    PRINT_INFO(clGetProgramBuildInfo, invalid_program, device, CL_PROGRAM_BUILD_STATUS);
}

static void test_kernels_and_events() {
    cl_kernel all[3], kernel = EXPECT_CREATED(clCreateKernel(program, "reverse", &status));
    OK(clCreateKernelsInProgram(program, 3, all, nullptr));
    PRINT_INFO(clGetKernelInfo, all[2], CL_KERNEL_FUNCTION_NAME);
    PRINT_INFO(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS);
    PRINT_INFO(clGetKernelArgInfo, kernel, 1, CL_KERNEL_ARG_NAME);
    PRINT_INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE);
    PRINT_INFO(clGetKernelWorkGroupInfo, all[2], device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
    EXPECT_HANDLE(program, clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);

    struct { float scale; int shift; char flag; } settings = {2, 10, 1};
    const cl_float4 vector = {{0, 0, 0.5f, 0}};
    cl_mem x = create_buffer(12), extra = create_buffer(1, CL_MEM_READ_ONLY);
    OK(clSetKernelArg(kernel, 0, sizeof x, &x));
    OK(clSetKernelArg(kernel, 1, 16, nullptr));
    OK(clSetKernelArg(kernel, 2, sizeof settings, &settings));
    OK(clSetKernelArg(kernel, 3, sizeof extra, nullptr));
    OK(clSetKernelArg(kernel, 4, sizeof vector, &vector));
    cl_kernel clone = EXPECT_CREATED(clCloneKernel(kernel, &status));
    OK(clSetKernelArg(clone, 3, sizeof extra, &extra));

    cl_command_queue unordered = EXPECT_CREATED(clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, &status));
    const size_t offset = 4, global = 8, local = 4;
    cl_event first, second, marker, read;
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, &offset, &global, &local, 0, nullptr, &first));
    OK(clFlush(queue));
    OK(clEnqueueNDRangeKernel(unordered, clone, 1, nullptr, &global, &local, 1, &first, &second));
    OK(clEnqueueMarkerWithWaitList(unordered, 1, &second, &marker));
    OK(clEnqueueBarrierWithWaitList(unordered, NO_EVENTS));
    float values[12];
    OK(clEnqueueReadBuffer(unordered, x, CL_FALSE, 0, sizeof values, values, 1, &marker, &read));
    static std::atomic<cl_command_type> callback_command_type;
    OK(clSetEventCallback(read, CL_COMPLETE, [](cl_event event, cl_int, void *) {
        cl_command_type type = 1;
        clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, nullptr);
        callback_command_type = type;
    }, nullptr));
    OK(clWaitForEvents(1, &read));
    while (!callback_command_type)
        usleep(1000);
    EXPECT_EQ(CL_COMMAND_READ_BUFFER, callback_command_type);
    print_values("two queues", values, 12);
    PRINT_INFO(clGetEventInfo, first, CL_EVENT_COMMAND_TYPE);
    PRINT_INFO(clGetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS);
    EXPECT_HANDLE(unordered, clGetEventInfo, second, CL_EVENT_COMMAND_QUEUE);
    cl_ulong times[4];
    for (int i = 0; i < 4; i++)
        OK(clGetEventProfilingInfo(first, CL_PROFILING_COMMAND_QUEUED + i, 8, times + i, nullptr));
    EXPECT_EQ(true, times[0] <= times[1] && times[1] <= times[2] && times[2] < times[3]);
    EXPECT_EQ(CL_PROFILING_INFO_NOT_AVAILABLE, clGetEventProfilingInfo(second, CL_PROFILING_COMMAND_END, 8, times, nullptr));
}

static void test_buffers() {
    cl_mem a = create_buffer(2048, CL_MEM_READ_WRITE), b = create_buffer(24);
    const cl_buffer_region region = {4096, 32};
    cl_mem sub_buffer = EXPECT_CREATED(clCreateSubBuffer(a, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &region, &status));
    const float pattern[] = {7, 8};
    OK(clEnqueueFillBuffer(queue, sub_buffer, pattern, 8, 8, 16, NO_EVENTS));
    OK(clEnqueueCopyBuffer(queue, a, b, 4096, 4, 32, NO_EVENTS));
    print_values("sub-buffer, fill, copy", b, 12);
    PRINT_INFO(clGetMemObjectInfo, sub_buffer, CL_MEM_OFFSET);
    PRINT_INFO(clGetMemObjectInfo, sub_buffer, CL_MEM_SIZE);
    PRINT_INFO(clGetMemObjectInfo, sub_buffer, CL_MEM_TYPE);
    PRINT_INFO(clGetMemObjectInfo, a, CL_MEM_FLAGS);
    EXPECT_HANDLE(a, clGetMemObjectInfo, sub_buffer, CL_MEM_ASSOCIATED_MEMOBJECT);

    std::vector<float> host = create_sequence(60);
    const size_t buffer_origin[] = {4, 1, 0}, host_origin[] = {8, 0, 1}, rect_size[] = {8, 2, 2};
    OK(clEnqueueWriteBufferRect(queue, b, CL_TRUE, buffer_origin, host_origin, rect_size, 16, 48, 20, 60, host.data(), NO_EVENTS));
    OK(clEnqueueCopyBufferRect(queue, a, b, buffer_origin, origin, rect_size, 64, 256, 8, 16, NO_EVENTS));
    print_values("rectangles in", b, 24);
    OK(clEnqueueReadBufferRect(queue, b, CL_TRUE, buffer_origin, host_origin, rect_size, 16, 48, 24, 72, host.data(), NO_EVENTS));
    print_values("rectangle out", host.data(), 60);

    float *mapped = (float *)EXPECT_CREATED(clEnqueueMapBuffer(queue, sub_buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 4, 12, NO_EVENTS, &status));
    mapped[1] += mapped[0];
    OK(clEnqueueUnmapMemObject(queue, sub_buffer, mapped, NO_EVENTS));
    mapped = (float *)EXPECT_CREATED(clEnqueueMapBuffer(queue, sub_buffer, CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 24, 4, NO_EVENTS, &status));
    mapped[0] = -5;
    OK(clEnqueueUnmapMemObject(queue, sub_buffer, mapped, NO_EVENTS));
    OK(clEnqueueMigrateMemObjects(queue, 1, &a, 0, NO_EVENTS));
    print_values("mapped", sub_buffer, 8);

    cl_mem host_backed = EXPECT_CREATED(clCreateBufferWithProperties(context, nullptr, CL_MEM_USE_HOST_PTR, 64, host.data(), &status));
    OK(clEnqueueFillBuffer(queue, host_backed, pattern, 4, 0, 32, NO_EVENTS));
    EXPECT_EQ(true, &host[2] == clEnqueueMapBuffer(queue, host_backed, CL_TRUE, CL_MAP_READ, 8, 40, NO_EVENTS, &status));
    PRINT_INFO(clGetMemObjectInfo, host_backed, CL_MEM_MAP_COUNT);
    print_values("host pointer", &host[2], 10);
    EXPECT_HANDLE(host.data(), clGetMemObjectInfo, host_backed, CL_MEM_HOST_PTR);

    static std::atomic<long> order;
    cl_mem short_lived = create_buffer(1);
    for (long digit : {1, 2})
        OK(clSetMemObjectDestructorCallback(short_lived, [](cl_mem, void *d) { order = order * 10 + (long)d; }, (void *)digit));
    OK(clRetainMemObject(short_lived));
    PRINT_INFO(clGetMemObjectInfo, short_lived, CL_MEM_REFERENCE_COUNT);
    OK(clReleaseMemObject(short_lived));
    EXPECT_EQ(0, order);
    OK(clReleaseMemObject(short_lived));
    while (order < 10)
        usleep(1000);
    EXPECT_EQ(21, order);
    OK(clReleaseMemObject(a));
    print_values("outlives its parent's handle", sub_buffer, 2);
}

static void test_images() {
    cl_uint count;
    OK(clGetSupportedImageFormats(context, CL_MEM_READ_ONLY, CL_MEM_OBJECT_IMAGE2D, 0, nullptr, &count));
    printf("%u formats\n", count);
    const cl_image_format format = {CL_RGBA, CL_FLOAT};
    std::vector<float> host = create_sequence(96);
    cl_mem in = EXPECT_CREATED(clCreateImage2D(context, CL_MEM_COPY_HOST_PTR, &format, 3, 2, 64, host.data(), &status));
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, 3, 2};
    cl_mem out = EXPECT_CREATED(clCreateImage(context, CL_MEM_READ_WRITE, &format, &shape, nullptr, &status));
    PRINT_INFO(clGetImageInfo, out, CL_IMAGE_FORMAT);
    PRINT_INFO(clGetImageInfo, out, CL_IMAGE_HEIGHT);
    PRINT_INFO(clGetImageInfo, out, CL_IMAGE_ELEMENT_SIZE);
    PRINT_INFO(clGetMemObjectInfo, out, CL_MEM_TYPE);
    const cl_sampler_properties properties[] = {CL_SAMPLER_NORMALIZED_COORDS, 0, CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP_TO_EDGE, 0};
    cl_sampler sampler = EXPECT_CREATED(clCreateSamplerWithProperties(context, properties, &status));
    PRINT_INFO(clGetSamplerInfo, sampler, CL_SAMPLER_ADDRESSING_MODE);
    cl_kernel kernel = EXPECT_CREATED(clCreateKernel(program, "sample", &status));
    OK(clSetKernelArg(kernel, 0, sizeof in, &in));
    OK(clSetKernelArg(kernel, 1, sizeof sampler, &sampler));
    OK(clSetKernelArg(kernel, 2, sizeof out, &out));
    const size_t whole[] = {3, 2, 1}, pixel[] = {1, 1, 1}, last[] = {2, 1, 0}, column[] = {1, 2, 1};
    OK(clEnqueueNDRangeKernel(queue, kernel, 2, nullptr, whole, nullptr, NO_EVENTS));
    const float color[] = {-1, -2, -3, -4};
    OK(clEnqueueFillImage(queue, out, color, last, pixel, NO_EVENTS));
    OK(clEnqueueCopyImage(queue, in, out, last, origin, pixel, NO_EVENTS));
    OK(clEnqueueReadImage(queue, out, CL_TRUE, origin, whole, 64, 0, host.data(), NO_EVENTS));
    print_values("sampled", host.data(), 32);

    cl_mem linear_buffer = create_buffer(24);
    OK(clEnqueueCopyBufferToImage(queue, linear_buffer, out, 16, origin, column, NO_EVENTS));
    size_t pitch;
    float *mapped = (float *)EXPECT_CREATED(clEnqueueMapImage(queue, out, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, origin, column, &pitch, nullptr, NO_EVENTS, &status));
    mapped[0] += mapped[pitch / 4];
    OK(clEnqueueUnmapMemObject(queue, out, mapped, NO_EVENTS));
    OK(clEnqueueCopyImageToBuffer(queue, out, linear_buffer, origin, whole, 0, NO_EVENTS));
    print_values("mapped image", linear_buffer, 24);

    const size_t cube[] = {2, 2, 2};
    cl_mem volume = EXPECT_CREATED(clCreateImage3D(context, 0, &format, 2, 2, 2, 0, 0, nullptr, &status));
    OK(clEnqueueWriteImage(queue, volume, CL_TRUE, origin, cube, 48, 144, create_sequence(96).data(), NO_EVENTS));
    OK(clEnqueueReadImage(queue, volume, CL_TRUE, origin, cube, 0, 0, host.data(), NO_EVENTS));
    print_values("volume", host.data(), 32);

    shape = {CL_MEM_OBJECT_IMAGE1D_BUFFER, 6};
    shape.buffer = linear_buffer;
    cl_mem line = EXPECT_CREATED(clCreateImage(context, 0, &format, &shape, nullptr, &status));
    EXPECT_HANDLE(linear_buffer, clGetImageInfo, line, CL_IMAGE_BUFFER);
}

static void test_errors() {
    cl_mem x = create_buffer(4), inaccessible = create_buffer(4, CL_MEM_HOST_NO_ACCESS), released = create_buffer(4);
    cl_kernel mark = EXPECT_CREATED(clCreateKernel(program, "mark", &status));
    cl_context other = EXPECT_CREATED(clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status));
    float host[8];
    char one_byte;
    const size_t one = 1, two = 2, invalid_handle = 0x1000;
    OK(clReleaseMemObject(released));
    EXPECT_EQ(CL_INVALID_MEM_OBJECT, clReleaseMemObject(released));
    EXPECT_EQ(CL_INVALID_VALUE, clGetDeviceInfo(device, CL_DEVICE_NAME, 1, &one_byte, nullptr));
    EXPECT_EQ(CL_INVALID_VALUE, clGetContextInfo(context, 0, 0, nullptr, nullptr));
    EXPECT_EQ(CL_INVALID_DEVICE, clGetDeviceInfo((cl_device_id)x, CL_DEVICE_NAME, 0, nullptr, nullptr));
    EXPECT_EQ(CL_INVALID_COMMAND_QUEUE, clFinish(nullptr));
    EXPECT_REJECTED(CL_INVALID_CONTEXT, clCreateBuffer(nullptr, 0, 4, nullptr, &status));
    EXPECT_REJECTED(CL_INVALID_BUFFER_SIZE, clCreateBuffer(context, 0, 0, nullptr, &status));
    EXPECT_REJECTED(CL_INVALID_HOST_PTR, clCreateBuffer(context, 0, 4, host, &status));
    EXPECT_REJECTED(CL_INVALID_VALUE, clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4, nullptr, &status));
    EXPECT_EQ(CL_INVALID_VALUE, clEnqueueReadBuffer(queue, x, CL_TRUE, 4, 16, host, NO_EVENTS));
    EXPECT_EQ(CL_INVALID_VALUE, clEnqueueWriteBuffer(queue, x, CL_TRUE, -4, 8, host, NO_EVENTS));
    EXPECT_EQ(CL_INVALID_OPERATION, clEnqueueReadBuffer(queue, inaccessible, CL_TRUE, 0, 4, host, NO_EVENTS));
    EXPECT_EQ(CL_INVALID_EVENT_WAIT_LIST, clEnqueueReadBuffer(queue, x, CL_TRUE, 0, 4, host, 1, nullptr, nullptr));
    EXPECT_EQ(CL_INVALID_CONTEXT, clEnqueueReadBuffer(clCreateCommandQueue(other, device, 0, nullptr), x, CL_TRUE, 0, 4, host, NO_EVENTS));
    EXPECT_EQ(CL_MEM_COPY_OVERLAP, clEnqueueCopyBuffer(queue, x, x, 0, 4, 8, NO_EVENTS));
    EXPECT_EQ(CL_INVALID_VALUE, clEnqueueUnmapMemObject(queue, x, host, NO_EVENTS));
    EXPECT_REJECTED(CL_INVALID_PROGRAM_EXECUTABLE, clCreateKernel(create_program(SOURCE), "mark", &status));
    EXPECT_EQ(CL_INVALID_OPERATION, clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr));
    const unsigned char *binary = (const unsigned char *)SOURCE;
    EXPECT_REJECTED(CL_INVALID_BINARY, clCreateProgramWithBinary(context, 1, &device, &two, &binary, nullptr, &status));
    EXPECT_EQ(CL_INVALID_KERNEL_ARGS, clEnqueueTask(queue, mark, NO_EVENTS));
    EXPECT_EQ(CL_INVALID_ARG_INDEX, clSetKernelArg(mark, 1, sizeof x, &x));
    EXPECT_EQ(CL_INVALID_ARG_SIZE, clSetKernelArg(mark, 0, 4, &x));
    EXPECT_EQ(CL_INVALID_MEM_OBJECT, clSetKernelArg(mark, 0, sizeof invalid_handle, &invalid_handle));
    EXPECT_EQ(CL_INVALID_SAMPLER, clSetKernelArg(clCreateKernel(program, "sample", nullptr), 1, sizeof invalid_handle, &invalid_handle));
    cl_program aliased = create_program("typedef sampler_t S; typedef __global float *P; __kernel void k(S s, P p) {}");
    OK(clBuildProgram(aliased, 0, nullptr, nullptr, nullptr, nullptr));
    EXPECT_EQ(true, clSetKernelArg(clCreateKernel(aliased, "k", nullptr), 0, sizeof invalid_handle, &invalid_handle) != CL_SUCCESS);
    EXPECT_EQ(CL_INVALID_MEM_OBJECT, clSetKernelArg(clCreateKernel(aliased, "k", nullptr), 1, sizeof invalid_handle, &invalid_handle));
    OK(clSetKernelArg(mark, 0, sizeof x, &x));
    EXPECT_EQ(CL_INVALID_WORK_DIMENSION, clEnqueueNDRangeKernel(queue, mark, 4, nullptr, &one, nullptr, NO_EVENTS));
    EXPECT_EQ(CL_INVALID_WORK_GROUP_SIZE, clEnqueueNDRangeKernel(queue, mark, 1, nullptr, &two, &two, NO_EVENTS));

    cl_device_svm_capabilities svm = 1;
    OK(clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof svm, &svm, nullptr));
    EXPECT_EQ(0, svm);
    EXPECT_EQ(true, clSVMAlloc(context, 0, 4, 0) == nullptr);
    EXPECT_REJECTED(CL_INVALID_OPERATION, clCreatePipe(context, 0, 4, 4, nullptr, &status));
    EXPECT_REJECTED(CL_INVALID_OPERATION, clCreateFromGLBuffer(context, 0, 1, &status));
}

static void test_nonportable_calls() {
    cl_program ones = create_program("__kernel void ones(__global float *x) { x[get_global_id(0)] = 1; }");
    OK(clBuildProgram(ones, 0, nullptr, nullptr, nullptr, nullptr));
    cl_kernel kernel = EXPECT_CREATED(clCreateKernel(ones, "ones", &status));
    cl_mem x = create_buffer(4);
    const float zero = 0;
    const size_t global = 4, automatic_local_size = 0;
    cl_event none[1];
    OK(clSetKernelArg(kernel, 0, sizeof x, &x));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &global, &automatic_local_size, 0, none, nullptr));
    OK(clEnqueueFillBuffer(queue, x, &zero, 4, 0, 0, NO_EVENTS));
    OK(clEnqueueCopyBuffer(queue, x, x, 0, 8, 0, NO_EVENTS));
    const cl_map_flags both = CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION;
    float *mapped = (float *)EXPECT_CREATED(clEnqueueMapBuffer(queue, x, CL_TRUE, both, 0, 4, NO_EVENTS, &status));
    mapped[0] = 9;
    OK(clEnqueueUnmapMemObject(queue, x, mapped, NO_EVENTS));
    mapped = (float *)EXPECT_CREATED(clEnqueueMapBuffer(queue, x, CL_TRUE, CL_MAP_READ, 0, 16, NO_EVENTS, &status));
    OK(clReleaseMemObject(x));
    print_values("nonportable", mapped, 4);
}

int main() {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    set_up();
#ifdef NONPORTABLE
    test_nonportable_calls();
#else
    test_contexts();
    test_programs();
    test_kernels_and_events();
    test_buffers();
    test_images();
#endif
#ifdef ERRORS
    test_errors();
#endif
    puts("done");
}
