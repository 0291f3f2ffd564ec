// Kernels without parameters, like the markers in the course's starter. One is launched.
//! timed_commands = { begin_marker = 1, conv2d = 1 }
void run(Job &job) {
    cl_kernel kernels[8];
    cl_uint kernel_count;
    OK(clCreateKernelsInProgram(job.program, 8, kernels, &kernel_count));
    assert(kernel_count == 5);
    job.launch("begin_marker", {1});
    job.convolve_on_device();
}
