#define CL_HPP_TARGET_OPENCL_VERSION 300
#define CL_HPP_ENABLE_EXCEPTIONS
#include "opencl-functions.hpp"

#include <CL/opencl.hpp>

#include "kernel.h"

void conv2d_impl(const float *input, const float *weight, const float *bias, float *output, int B, int C,
                 int H, int W, int M, int kh, int kw, int sh, int sw, int dh, int dw) {
    const int OH = (H - dh * (kh - 1) - 1) / sh + 1, OW = (W - dw * (kw - 1) - 1) / sw + 1, columns = 5;
    const bool tiled = kh == 7 && kw == 7 && sh * sw * dh * dw == 1 && M <= 16 && C <= 4 && OW >= 32;
    char options[200] = "";
    if (tiled)
        snprintf(options, sizeof options, "-DC=%d -DK=7 -DOH=%d -DOW=%d -DMAPS=%d -DCOLUMNS=%d", C, OH, OW, M, columns);
    cl::Program program{std::string(OclLoadKernel("opencl_functions/conv2d.cl"))};
    program.build(options);

    cl::Buffer x(input, input + B * C * H * W, true, true), w(weight, weight + M * C * kh * kw, true, true);
    cl::Buffer b(bias, bias + M, true, true), y(CL_MEM_WRITE_ONLY, sizeof(float) * B * M * OH * OW);
    const int items = tiled ? B * OH * ((OW + columns - 1) / columns) : B * M * OH * OW;
    const cl::EnqueueArgs launch(cl::NDRange((items + 127) / 128 * 128), cl::NDRange(128));
    using cl::Buffer;
    if (tiled)
        cl::KernelFunctor<Buffer, Buffer, Buffer, Buffer, int>(program, "tiled")(launch, x, w, b, y, items);
    else
        cl::KernelFunctor<Buffer, Buffer, Buffer, Buffer, int, cl_int16>(program, "general")(
            launch, x, w, b, y, items, {{B, C, H, W, M, kh, kw, sh, sw, dh, dw, OH, OW}});
    cl::enqueueReadBuffer(y, CL_TRUE, 0, sizeof(float) * B * M * OH * OW, output);
}
