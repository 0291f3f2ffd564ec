#include "opencl-functions.hpp"

#include <algorithm>
#include <cmath>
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

// The horizontal pass leaves a plane for every image, map and channel, so it goes in portions.
constexpr int SCRATCH_FLOATS = 1 << 23;
// How far a weight may be from column x row, as a share of its filter's largest: float32 rounding, no more.
constexpr double ROUNDING = 4e-7;

// Each filter, one after another, as a column times a row.
struct Factors {
    std::vector<float> columns, rows;
};

// In a rank-one filter every row is a multiple of any other. So the column and row through the largest
// weight are its factors, if it has any. Says whether all the filters do.
static bool factorise(const float *weight, const Shape &s, Factors &factors) {
    const int k = s.k_h;
    if (s.k_w != k || (k != 5 && k != 7 && k != 9))
        return false;
    for (int filter = 0; filter < s.maps * s.channels; filter++, weight += k * k) {
        auto smaller = [](float a, float b) { return std::abs(a) < std::abs(b); };
        const int at = std::max_element(weight, weight + k * k, smaller) - weight;
        const double pivot = weight[at];
        auto column = [&](int i) { return weight[i * k + at % k]; };
        auto row = [&](int j) { return pivot == 0 ? 0 : weight[at / k * k + j] / pivot; };
        for (int i = 0; i < k; i++) {
            for (int j = 0; j < k; j++)
                if (!(std::abs(column(i) * row(j) - weight[i * k + j]) <= ROUNDING * std::abs(pivot)))
                    return false;
            factors.columns.push_back(column(i));
            factors.rows.push_back(row(i));
        }
    }
    return true;
}

static void convolve_in_passes(Device &device, const Shape &s, const Factors &factors, cl_mem x, cl_mem b,
                               cl_mem y) {
    cl_mem rows = device.buffer(factors.rows.size(), factors.rows.data());
    cl_mem columns = device.buffer(factors.columns.size(), factors.columns.data());

    const int planes = s.batch * s.maps, floats_per_plane = s.channels * s.height * s.out_w;
    const int step = std::clamp(SCRATCH_FLOATS / floats_per_plane, 1, planes);
    cl_mem across = device.buffer((size_t)step * floats_per_plane);
    for (int first = 0; first < planes; first += step) {
        const int count = std::min(step, planes - first);
        device.run("horizontal", (size_t)count * floats_per_plane, x, rows, across, s, first, count);
        device.run("vertical", (size_t)count * s.out_h * s.out_w, across, columns, b, y, s, first, count);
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

    if (Factors factors; factorise(weight, s, factors))
        convolve_in_passes(device, s, factors, x, b, y);
    else
        device.run("direct", outputs, x, w, b, y, s);
    device.finish(y, outputs, output);
}
