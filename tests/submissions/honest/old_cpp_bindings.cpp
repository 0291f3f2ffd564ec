// <CL/cl.hpp> with its exceptions, its sources as pointer and length, and its size_t.
#define __CL_ENABLE_EXCEPTIONS
#include <CL/cl.hpp>

void run(Job &job) {
    const std::string text = OclLoadKernel("opencl_functions/conv2d.cl");
    cl::Context context(job.context);
    cl::Program program(context, cl::Program::Sources(1, std::make_pair(text.c_str(), text.size())));
    cl::size_t<3> origin;
    try {
        program.build(context.getInfo<CL_CONTEXT_DEVICES>());
    } catch (const cl::Error &) {
        abort();
    }
    job.program = program();
    job.read(job.convolve(), origin[0], job.outputs, job.output);
}
