// The first layer maps its output; the second just finishes, which works where memory is shared.
void run(Job &job) {
    cl_mem y = job.create_buffer(job.outputs, job.output, CL_MEM_USE_HOST_PTR);
    job.convolve(job.create_buffer(job.inputs, job.input, CL_MEM_USE_HOST_PTR | CL_MEM_READ_ONLY), y);
    if (job.C == 1)
        assert(job.output == clEnqueueMapBuffer(job.queue, y, CL_TRUE, CL_MAP_READ, 0, 4 * job.outputs, 0, 0, 0, 0));
    OK(clFinish(job.queue));
}
