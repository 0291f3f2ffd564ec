// CL_MEM_COPY_HOST_PTR, followed by a redundant write of the same data.
void run(Job &job) {
    cl_mem x = job.create_buffer(job.inputs, job.input);
    job.write(x, 0, job.inputs, job.input);
    job.read(job.convolve(x));
}
