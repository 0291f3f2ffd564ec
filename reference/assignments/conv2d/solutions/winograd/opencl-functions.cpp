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

// Transformed tiles take up to 16 times the room of their pixels, so they are made in portions.
constexpr int SCRATCH_FLOATS = 1 << 23;

// The Cook-Toom matrices of F(m, r): m outputs of an r-tap filter from n = m + r - 1 multiplications.
// G (n x r) and A (n x m) evaluate polynomials at n - 1 points and at infinity, and B interpolates.
struct Transforms {
    std::vector<float> G, Bt, At;

    Transforms(int m, int r) {
        // Small points and their reciprocals keep the rounding error low.
        const double points[] = {0, 1, -1, 2, -2, 0.5, -0.5};
        const int n = m + r - 1;
        At.resize(m * n);
        for (int j = 0; j < n; j++) {
            const bool infinite = j == n - 1;
            auto power = [&](int k, int terms) { return infinite ? k == terms - 1 : std::pow(points[j], k); };

            // The polynomial that is zero at every other point, and its value at this one.
            std::vector<double> polynomial(n);
            double value = polynomial[0] = 1;
            for (int other = 0; other < n - 1; other++) {
                if (other == j)
                    continue;
                for (int k = n - 1; k >= 0; k--)
                    polynomial[k] = (k ? polynomial[k - 1] : 0) - points[other] * polynomial[k];
                if (!infinite)
                    value *= points[j] - points[other];
            }
            Bt.insert(Bt.end(), polynomial.begin(), polynomial.end());
            for (int k = 0; k < r; k++)
                G.push_back(power(k, r) / value);
            for (int k = 0; k < m; k++)
                At[k * n + j] = power(k, m);
        }
    }
};

// The side m of an output tile, or 0 where the method does not apply.
static int select_tile_side(const Shape &s) {
    const bool dense = s.stride_h == 1 && s.stride_w == 1 && s.dilation_h == 1 && s.dilation_w == 1;
    if (!dense || s.k_h != s.k_w)
        return 0;
    if (s.k_h == 3)  // on a small output, most of a large tile would be thrown away
        return std::min(s.out_h, s.out_w) >= 8 ? 4 : 2;
    return s.k_h == 5 || s.k_h == 7 ? 2 : 0;
}

static void convolve_by_tiles(Device &device, const Shape &s, int m, cl_mem x, cl_mem w, cl_mem b, cl_mem y) {
    const int r = s.k_h, n = m + r - 1;
    const std::string variant = "_f" + std::to_string(m) + "_" + std::to_string(r);
    const Transforms transforms(m, r);
    cl_mem G = device.buffer(n * r, transforms.G.data());
    cl_mem Bt = device.buffer(n * n, transforms.Bt.data());
    cl_mem At = device.buffer(m * n, transforms.At.data());

    cl_mem U = device.buffer((size_t)s.maps * s.channels * n * n);
    device.run("transform_filter", (size_t)s.maps * s.channels, w, G, U, s, n);

    const int tiles = s.batch * count_groups(m, s.out_h) * count_groups(m, s.out_w);
    const int step = std::clamp(SCRATCH_FLOATS / (std::max(s.channels, s.maps) * n * n), 1, tiles);
    cl_mem V = device.buffer((size_t)step * s.channels * n * n);
    cl_mem M = device.buffer((size_t)step * s.maps * n * n);
    for (int first = 0; first < tiles; first += step) {
        const int count = std::min(step, tiles - first), quads = n * n / 4;
        device.run("transform_input" + variant, (size_t)count * s.channels, x, Bt, V, s, first, count);
        device.run("multiply", (size_t)count * s.maps * quads, U, V, M, s, quads, count);
        device.run("transform_output" + variant, (size_t)count * s.maps, M, At, b, y, s, first, count);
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

    if (const int m = select_tile_side(s))
        convolve_by_tiles(device, s, m, x, w, b, y);
    else
        device.run("direct", outputs, x, w, b, y, s);
    device.finish(y, outputs, output);
}
