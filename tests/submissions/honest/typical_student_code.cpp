// A new context on every call, CLBlast in the unrelated matmul, a stray main() and a system() call.
//! output_patterns = ["on .+ \\([CG]PU\\)", "system\\(\\) failed"]
#include <clblast.h>
#include <iostream>

void matmul_impl(float *, float *, float *, int m, int n, int k) {
    cl_command_queue queue = nullptr;
    clblast::Gemm<float>(clblast::Layout::kRowMajor, clblast::Transpose::kNo, clblast::Transpose::kNo, m, n, k,
                         1.0f, nullptr, 0, k, nullptr, 0, n, 0.0f, nullptr, 0, n, &queue);
}

int main() { return 3; }

void run(Job &job) {
    const OclPlatformProp *platforms;
    cl_uint count;
    OK(OclFindPlatforms(&platforms, &count));
    const OclDeviceProp &device = platforms[0].devices[0];
    std::cout << "on " << device.name << " (" << OclDeviceTypeString(*device.type) << ")\n";
    OK(OclFreePlatformProp((OclPlatformProp *)platforms));
    free((void *)platforms);
    std::cout << (system("true") == 0 ? "system() ran\n" : "system() failed\n");
    job.convolve_on_device();
}
