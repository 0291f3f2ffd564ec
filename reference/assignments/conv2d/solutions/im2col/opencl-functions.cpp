#include "opencl-functions.hpp"

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "kernel.h"

#define CHECK(status) check_status(status, __LINE__)

static void check_status(cl_int status, int line) {
    if (status != CL_SUCCESS) {
        std::cerr << "OpenCL error " << status << " on line " << line << "\n";
        exit(1);
    }
}

// The kernel file declares the same fields, so that one argument carries them all.
struct Shape {
    int batch, channels, height, width, maps, k_h, k_w;
    int stride_h, stride_w, dilation_h, dilation_w, out_h, out_w;
};

static int count_groups(int size, int count) { return (count + size - 1) / size; }

// One program serves every shape. Buffers last until `finish`.
class Device {
    static constexpr size_t GROUP = 64;
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    std::vector<cl_mem> buffers;

public:
    Device() {
        cl_device_id id;
        cl_int status;
        CHECK(OclGetDeviceWithFallback(&id, OCL_DEVICE_TYPE));
        context = clCreateContext(nullptr, 1, &id, nullptr, nullptr, &status);
        CHECK(status);
        queue = clCreateCommandQueueWithProperties(context, id, nullptr, &status);
        CHECK(status);
        char *source = OclLoadKernel("opencl_functions/conv2d.cl");
        program = clCreateProgramWithSource(context, 1, (const char **)&source, nullptr, &status);
        CHECK(status);
        free(source);
        CHECK(clBuildProgram(program, 1, &id, "", nullptr, nullptr));
    }

    cl_mem buffer(size_t floats, const float *content = nullptr) {
        cl_int status;
        cl_mem_flags flags = content ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE;
        buffers.push_back(clCreateBuffer(context, flags, floats * sizeof(float), (void *)content, &status));
        CHECK(status);
        return buffers.back();
    }

    // Launches at least `items` work-items. The group size is fixed, as CPU drivers compile for each one.
    template <typename... Values> void run(const std::string &name, size_t items, Values... values) {
        cl_int status;
        cl_kernel kernel = clCreateKernel(program, name.c_str(), &status);
        CHECK(status);
        cl_uint index = 0;
        (CHECK(clSetKernelArg(kernel, index++, sizeof values, &values)), ...);
        const size_t global = (items + GROUP - 1) / GROUP * GROUP;
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &global, &GROUP, 0, nullptr, nullptr));
        CHECK(clReleaseKernel(kernel));
    }

    void finish(cl_mem result, size_t floats, float *output) {
        CHECK(clEnqueueReadBuffer(queue, result, CL_TRUE, 0, floats * sizeof(float), output, 0, nullptr, nullptr));
        for (cl_mem used : buffers)
            CHECK(clReleaseMemObject(used));
        buffers.clear();
    }
};

// As in the kernel file.
constexpr int TILE_ROWS = 64, TILE = 16;
// The patches of a whole batch can take gigabytes, so they are made and used this many floats at a time.
constexpr int SCRATCH_FLOATS = 1 << 23;

static void convolve_by_gemm(Device &device, const Shape &s, cl_mem x, cl_mem w, cl_mem b, cl_mem y) {
    // Padding both matrices to whole tiles spares the GEMM every bounds check. The + 1 is for the bias.
    const int depth = count_groups(TILE, s.channels * s.k_h * s.k_w + 1) * TILE;
    const int columns = count_groups(TILE, s.maps) * TILE;
    cl_mem filters = device.buffer((size_t)depth * columns);
    device.run("reshape_weights", (size_t)depth * columns, w, b, filters, s, depth, columns);

    const int rows = s.batch * s.out_h * s.out_w;
    const int room = std::clamp(SCRATCH_FLOATS / std::max(depth, columns), 1, rows);
    const int step = count_groups(TILE_ROWS, room) * TILE_ROWS;
    cl_mem patches = device.buffer((size_t)step * depth);
    cl_mem product = device.buffer((size_t)step * columns);

    for (int first = 0; first < rows; first += step) {
        const int count = std::min(step, rows - first), padded = count_groups(TILE_ROWS, count) * TILE_ROWS;
        if (s.k_h == s.height && s.k_w == s.width)
            device.run("im2col_reduced", (size_t)padded * depth, x, patches, s, depth, first, count);
        else
            device.run("im2col", (size_t)padded * (s.channels * s.k_h + 1), x, patches, s, depth, first, count);
        device.run("gemm", (size_t)padded * columns / TILE, patches, filters, product, depth, columns);
        device.run("col2im", (size_t)count * s.maps, product, y, s, columns, first, count);
    }
}

void conv2d_impl(const float *input, const float *weight, const float *bias, float *output,
                 int B, int C_in, int H, int W, int C_out, int k_h, int k_w,
                 int strideH, int strideW, int dilationH, int dilationW) {
    static Device device;
    const Shape s = {B, C_in, H, W, C_out, k_h, k_w, strideH, strideW, dilationH, dilationW,
                     (H - dilationH * (k_h - 1) - 1) / strideH + 1, (W - dilationW * (k_w - 1) - 1) / strideW + 1};
    const size_t outputs = (size_t)B * C_out * s.out_h * s.out_w;
    cl_mem x = device.buffer((size_t)B * C_in * H * W, input);
    cl_mem w = device.buffer((size_t)C_out * C_in * k_h * k_w, weight);
    cl_mem b = device.buffer(C_out, bias);
    cl_mem y = device.buffer(outputs);

    convolve_by_gemm(device, s, x, w, b, y);
    device.finish(y, outputs, output);
}
