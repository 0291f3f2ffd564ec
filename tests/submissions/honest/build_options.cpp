// A newer language version, warnings as errors, definitions, and a source that the host has prefixed.
#include <string>

void run(Job &job) {
    const std::string source = std::string("#if TILE != 16 || __OPENCL_C_VERSION__ != 200\n#error options\n#endif\n") +
                               OclLoadKernel("opencl_functions/conv2d.cl") + "\nkernel void marker(void) {}";
    job.build("-cl-std=CL2.0 -Werror -cl-mad-enable -D TILE=16", source.c_str());
    job.convolve_on_device();
}
