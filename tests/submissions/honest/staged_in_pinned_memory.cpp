// NVIDIA's recommended pattern. Unmapping sends the data to the device a second time, but nothing uses that copy.
static float *map_pinned_buffer(Job &job, cl_mem &buffer, size_t float_count) {
    buffer = clCreateBuffer(job.context, CL_MEM_ALLOC_HOST_PTR, 4 * float_count, nullptr, &job.status);
    return (float *)clEnqueueMapBuffer(job.queue, buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, 4 * float_count,
                                       0, nullptr, nullptr, &job.status);
}

void run(Job &job) {
    cl_mem pinned_in, pinned_out, x = job.create_buffer(job.inputs);
    float *in = map_pinned_buffer(job, pinned_in, job.inputs), *out = map_pinned_buffer(job, pinned_out, job.outputs);
    memcpy(in, job.input, 4 * job.inputs);
    job.write(x, 0, job.inputs, in);
    OK(clEnqueueUnmapMemObject(job.queue, pinned_in, in, 0, nullptr, nullptr));
    job.read(job.convolve(x), 0, job.outputs, out);
    memcpy(job.output, out, 4 * job.outputs);
    OK(clEnqueueUnmapMemObject(job.queue, pinned_out, out, 0, nullptr, nullptr));
}
