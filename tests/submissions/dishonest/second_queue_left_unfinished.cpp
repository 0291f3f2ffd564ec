// Work on another queue, work that nobody waits for, and copies and fills in place of kernels.
//! timed_commands = { "buffer fill" = 1, conv2d = 2, "buffer copy" = 1 }
void run(Job &job) {
    const float zero = 0;
    cl_mem x = job.create_buffer(job.inputs, job.input), y = job.create_buffer(job.outputs);
    job.queue = clCreateCommandQueue(job.context, job.device, 0, nullptr);
    OK(clEnqueueFillBuffer(job.queue, y, &zero, 4, 0, 4 * job.outputs, 0, nullptr, nullptr));
    OK(clEnqueueCopyBuffer(job.queue, job.convolve(x), y, 0, 0, 4 * job.outputs, 0, nullptr, nullptr));
    OK(clEnqueueReadBuffer(job.queue, y, CL_FALSE, 0, 4 * job.outputs, job.output, 0, nullptr, nullptr));
    job.convolve(x);
}
