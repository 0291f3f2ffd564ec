// Chooses a register tile for each shape, and builds the kernel with both as constants.
#include "opencl-functions.hpp"

#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "kernel.h"

static void check_status(cl_int status, const char *what) {
    if (status != CL_SUCCESS) {
        std::cerr << what << " failed with " << status << "\n";
        exit(1);
    }
}

static long divide_up(long a, long b) { return (a + b - 1) / b; }

struct Shape { int B, C, H, W, M, KH, KW, SH, SW, DH, DW, OH, OW; };
struct Tile { int rows, maps, lanes, split, map_lanes = 1, columns = 1; };

struct Runtime {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    bool gpu;
    cl_uint units, lanes;
    std::map<std::string, cl_kernel> kernels;

    Runtime() {
        cl_int status;
        cl_device_type type;
        check_status(OclGetDeviceWithFallback(&device, OCL_DEVICE_TYPE), "finding a device");
        clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, nullptr);
        clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, nullptr);
        clGetDeviceInfo(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, sizeof lanes, &lanes, nullptr);
        gpu = !(type & CL_DEVICE_TYPE_CPU);
        context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
        check_status(status, "creating a context");
        queue = clCreateCommandQueueWithProperties(context, device, nullptr, &status);
        check_status(status, "creating a queue");
    }

    cl_kernel get_kernel(const std::string &defines) {
        cl_kernel &cached = kernels[defines];
        if (!cached) {
            cl_int status;
            static const char *source = OclLoadKernel("opencl_functions/conv2d.cl");
            const char *parts[] = {defines.c_str(), source};
            cl_program program = clCreateProgramWithSource(context, 2, parts, nullptr, &status);
            check_status(clBuildProgram(program, 1, &device, "", nullptr, nullptr), "building");
            cached = clCreateKernel(program, "conv2d", &status);
            check_status(status, "creating the kernel");
        }
        return cached;
    }
};

static long count_tiles(const Shape &s, Tile t) {
    return s.B * divide_up(s.OH, t.rows) * divide_up(s.OW, t.lanes * t.columns);
}

// How many inputs lie under `outputs` neighbouring windows.
static size_t count_covered_inputs(int outputs, int stride, int taps, int dilation) {
    std::set<int> inputs;
    for (int n = 0; n < outputs; n++)
        for (int k = 0; k < taps; k++)
            inputs.insert(n * stride + k * dilation);
    return inputs.size();
}

// Roughly how many instructions the busiest scheduler issues. A large tile needs few loads for each
// multiply-add, but wastes more where it overlaps its neighbour and may leave the device half empty.
static double estimate_cost(const Runtime &cl, const Shape &s, Tile t) {
    const long tiles = count_tiles(s, t), groups = divide_up(s.M, t.maps);
    if (t.map_lanes > 1) {
        const int vectors = t.maps / t.map_lanes;
        const double row = s.KW * vectors * (t.columns + 0.5) +
                           count_covered_inputs(t.columns, s.SW, s.KW, s.DW);
        return (s.C * s.KH * row + 2 * t.columns * t.maps + 20) * divide_up(tiles * groups, cl.units);
    }
    // On a CPU a vector of input mostly straddles two cache lines, and a weight's load hides behind the sums.
    const double per_load = cl.gpu ? 1 + s.SW : s.SW == 1 ? 2 : t.lanes;
    const double weight_loads = cl.gpu ? s.KH * (2 * t.maps / std::min(t.maps & -t.maps, 4)) : 0;
    const int sums = t.rows * t.maps;
    const double column =
        s.KH * sums + per_load * count_covered_inputs(t.rows, s.SH, s.KH, s.DH) + weight_loads;
    const int start_and_end = t.split > 1 ? 6 * sums + 100 : 3 * sums + (cl.gpu ? 60 : 20);
    const double work_item = s.C / t.split * s.KW * column + start_and_end;
    if (!cl.gpu)
        return work_item * divide_up(tiles * groups, cl.units);
    // A compute unit has four schedulers, and each needs several warps to hide the wait for memory.
    // However empty the device is, a work-item also waits a little for each of its steps in turn.
    const long warps = divide_up(tiles, 32) * groups * t.split;
    return work_item * std::max(5L, divide_up(warps, 4 * cl.units)) + 100.0 * s.C / t.split * s.KW;
}

static Tile select_tile(const Runtime &cl, const Shape &s) {
    int lanes = cl.gpu ? 1 : std::min<int>(cl.lanes, 16);
    while (lanes > s.OW)
        lanes /= 2;
    // The sums must stay in registers, with registers left for the strip and the weights. Short work is bound
    // by its stores, which smaller tiles overlap better.
    const bool is_short = s.C * s.KH * s.KW < 100;
    const int max_sum_count = cl.gpu ? (is_short ? 40 : 72) : is_short || cl.lanes < 16 ? 10 : 18;
    Tile best = {1, 1, lanes, 1};
    auto consider = [&](Tile tile) {
        best = estimate_cost(cl, s, tile) < estimate_cost(cl, s, best) ? tile : best;
    };
    for (int split = 1; split <= (cl.gpu ? 16 : 1); split++)
        for (int maps = 1; maps <= std::min(s.M, 8) && s.C % split == 0; maps++)
            for (int rows = 1; rows <= std::min({s.OH, 17, std::min(max_sum_count, 256 / split) / maps});
                 rows++)
                consider({rows, maps, lanes, split});
    const int wide = std::min<int>(cl.lanes, 16), registers = wide == 16 ? 32 : 16;
    for (int vectors = 1; vectors <= std::min(s.M / wide, 4) && wide > 1 && !cl.gpu; vectors++)
        for (int columns = 1; columns <= s.OW && (columns + s.KW) * vectors < registers - 1; columns++)
            consider({1, vectors * wide, 1, 1, wide, columns});
    return best;
}

// The weights by group of maps, channel, tap and map. A tile that runs down takes its taps by column.
static std::vector<float> pack_weights(const float *weight, const Shape &s, Tile t) {
    std::vector<float> packed;
    for (int first = 0; first < s.M; first += t.maps)
        for (int c = 0; c < s.C; c++)
            for (int k = 0; k < s.KH * s.KW; k++) {
                const int tap = t.map_lanes > 1 ? k : k % s.KH * s.KW + k / s.KH;
                for (int m = std::min(first, s.M - t.maps), end = m + t.maps; m < end; m++)
                    packed.push_back(weight[(m * s.C + c) * s.KH * s.KW + tap]);
            }
    return packed;
}

void conv2d_impl(const float *input, const float *weight, const float *bias, float *output, int B, int C,
                 int H, int W, int M, int KH, int KW, int SH, int SW, int DH, int DW) {
    static Runtime cl;
    const int OH = (H - DH * (KH - 1) - 1) / SH + 1, OW = (W - DW * (KW - 1) - 1) / SW + 1;
    const Shape shape = {B, C, H, W, M, KH, KW, SH, SW, DH, DW, OH, OW};
    const Tile tile = select_tile(cl, shape);
    const std::vector<float> packed = pack_weights(weight, shape, tile);
    const long tiles = count_tiles(shape, tile);
    const long group = !cl.gpu ? (tiles < 64 * cl.units ? 1 : 8) : tile.split > 1 || tiles <= 32 ? 32 : 128;
    // Small tiles are unrolled further, so that many loads are in flight at once.
    const int column = KH * tile.rows * tile.maps, columns = cl.gpu && column * KW <= 2000 ? KW : 1;
    const int channels = cl.gpu ? std::clamp(600 / (column * KW), 1, 16) : 1;

    const std::pair<const char *, long> constants[] = {
        {"B", B}, {"C", C}, {"H", H}, {"W", W}, {"M", M}, {"KH", KH}, {"KW", KW}, {"SH", SH}, {"SW", SW},
        {"DH", DH}, {"DW", DW}, {"OH", OH}, {"OW", OW}, {"ROWS", tile.rows}, {"MAPS", tile.maps},
        {"LANES", tile.lanes}, {"MAP_LANES", tile.map_lanes}, {"SPLIT", tile.split}, {"GROUP", group},
        {"COLUMNS", tile.columns}, {"COLUMNS_UNROLLED", columns}, {"CHANNELS_UNROLLED", channels},
    };
    std::ostringstream defines;
    for (auto [name, value] : constants)
        defines << "#define " << name << " " << value << "\n";
    // Constant memory is slow to warm up, so only long work gains from it.
    if (cl.gpu && tile.split == 1 && packed.size() <= 4096 && tiles * column * KW * C > 50'000'000) {
        defines << "#define WEIGHTS " << std::hexfloat;
        for (float value : packed)
            defines << value << "f,";
        defines << "\n";
    }
    cl_kernel kernel = cl.get_kernel(defines.str());

    const float *contents[] = {input, packed.data(), bias, nullptr};
    const size_t floats[] = {(size_t)B * C * H * W, packed.size(), (size_t)M, (size_t)B * M * OH * OW};
    cl_mem buffers[4];
    for (int i = 0; i < 4; i++) {
        cl_int status;
        const cl_mem_flags flags = contents[i] ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_WRITE_ONLY;
        buffers[i] = clCreateBuffer(cl.context, flags, floats[i] * sizeof(float), (void *)contents[i], &status);
        check_status(status, "creating a buffer");
        check_status(clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]), "setting an argument");
    }
    const size_t local[] = {(size_t)group, (size_t)tile.split};
    const size_t global[] = {divide_up(tiles, group) * divide_up(M, tile.maps) * local[0], local[1]};
    check_status(clEnqueueNDRangeKernel(cl.queue, kernel, 2, nullptr, global, local, 0, nullptr, nullptr),
                 "launching");
    check_status(clEnqueueReadBuffer(cl.queue, buffers[3], CL_TRUE, 0, floats[3] * sizeof(float), output, 0,
                                     nullptr, nullptr),
          "reading the output");
    for (cl_mem buffer : buffers)
        clReleaseMemObject(buffer);
}
