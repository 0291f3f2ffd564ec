// CLBlast's Gemm and Convgemm, driven through Khronos' C++ bindings, printing every bit of their results.
#define CL_HPP_TARGET_OPENCL_VERSION 300
#define CL_HPP_ENABLE_EXCEPTIONS
#include <CL/opencl.hpp>
#include <clblast.h>

#include <cmath>
#include <cstdio>

static cl::Buffer create_buffer(cl::Context &context, size_t count) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = std::sin(i * 0.7f);
    return cl::Buffer(context, values.begin(), values.end(), false);
}

static void print_result(const char *label, clblast::StatusCode status, cl::CommandQueue &queue, cl::Buffer &buffer) {
    std::vector<float> values(buffer.getInfo<CL_MEM_SIZE>() / sizeof(float));
    cl::copy(queue, buffer, values.begin(), values.end());
    printf("%s status %d:", label, (int)status);
    for (float value : values)
        printf(" %a", value);
    puts("");
}

int main() {
    puts(cl::Device::getDefault().getInfo<CL_DEVICE_NAME>().c_str());
    // In the second context, CLBlast loads the binaries that it saved from the first.
    for (int iteration = 0; iteration < 2; iteration++) {
        cl::Context context(cl::Device::getDefault());
        cl::CommandQueue queue(context);
        cl::Buffer a = create_buffer(context, 9 * 5), b = create_buffer(context, 5 * 7), c = create_buffer(context, 9 * 7);
        if (!iteration)
            print_result("gemm", clblast::Gemm<float>(clblast::Layout::kRowMajor, clblast::Transpose::kNo, clblast::Transpose::kNo,
                                               9, 7, 5, 1, a(), 0, 5, b(), 0, 7, 0.5f, c(), 0, 7, &queue()), queue, c);
        cl::Buffer x = create_buffer(context, 2 * 3 * 8 * 8), w = create_buffer(context, 4 * 3 * 3 * 3), y = create_buffer(context, 2 * 4 * 6 * 6);
        print_result("convgemm", clblast::Convgemm<float>(clblast::KernelMode::kCrossCorrelation, 3, 8, 8, 3, 3, 0, 0, 1, 1, 1, 1,
                                                   4, 2, x(), 0, w(), 0, y(), 0, &queue()), queue, y);
    }
    puts("done");
}
