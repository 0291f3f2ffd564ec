// The program includes the kernel file, and a header that the host rewrites for each call.
#include <fstream>

void run(Job &job) {
    std::ofstream("sizes.h") << "#define MAPS " << job.M << "\n";
    job.build("-I . -I opencl_functions", R"(
        #include "sizes.h"
        #include "conv2d.cl"
    )");
    cl_kernel kernel = clCreateKernel(job.program, "with_maps", &job.status);
    OK(job.status);
    size_t sizes[3];
    OK(clGetKernelWorkGroupInfo(kernel, job.device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof sizes, sizes, nullptr));
    assert(sizes[0] == (size_t)job.M);
    job.convolve_on_device();
}
