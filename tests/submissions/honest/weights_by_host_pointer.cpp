// Releasing a writable buffer whose host pointer is the weights must not change them.
//! timed_commands = { touch = 1, conv2d = 1 }
void run(Job &job) {
    cl_mem x = job.create_buffer(job.inputs, job.input), w = job.create_buffer(job.weights, job.weight, CL_MEM_USE_HOST_PTR);
    job.launch("touch", {1}, w);
    OK(clReleaseMemObject(w));
    job.read(job.convolve(x));
}
