// Fills a pinned buffer, unmaps it, maps it again and uploads from it, once for each image.
void run(Job &job) {
    const size_t float_count = job.inputs / job.B;
    cl_mem x = job.create_buffer(job.inputs);
    cl_mem pinned = clCreateBuffer(job.context, CL_MEM_ALLOC_HOST_PTR, 4 * float_count, nullptr, &job.status);
    for (int step = 0; step < 2 * job.B; step++) {
        float *staging = (float *)clEnqueueMapBuffer(job.queue, pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                                   4 * float_count, 0, nullptr, nullptr, &job.status);
        if (step % 2)
            job.write(x, step / 2 * float_count, float_count, staging);
        else
            std::copy_n(job.input + step / 2 * float_count, float_count, staging);
        OK(clEnqueueUnmapMemObject(job.queue, pinned, staging, 0, nullptr, nullptr));
    }
    job.read(job.convolve(x));
}
