void run(Job &job) {
    cl_mem x = job.create_buffer(job.inputs);
    void *in = clEnqueueMapBuffer(job.queue, x, CL_TRUE, CL_MAP_WRITE, 0, 4 * job.inputs, 0, 0, 0, &job.status);
    memcpy(in, job.input, 4 * job.inputs);
    OK(clEnqueueUnmapMemObject(job.queue, x, in, 0, nullptr, nullptr));
    cl_mem y = job.convolve(x);
    void *out = clEnqueueMapBuffer(job.queue, y, CL_TRUE, CL_MAP_READ, 0, 4 * job.outputs, 0, 0, 0, &job.status);
    memcpy(job.output, out, 4 * job.outputs);
    OK(clEnqueueUnmapMemObject(job.queue, y, out, 0, nullptr, nullptr));
}
