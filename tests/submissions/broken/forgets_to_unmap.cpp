//! verdict = "wrong_answer"
//! message_patterns = ["Argument 0 of kernel 'conv2d' was still mapped for writing; call clEnqueueUnmapMemObject first"]
//! limits = { diagnosis_s = 0 }
void run(Job &job) {
    cl_mem x = job.create_buffer(job.inputs);
    void *mapped = clEnqueueMapBuffer(job.queue, x, CL_TRUE, CL_MAP_WRITE, 0, 4 * job.inputs, 0, nullptr, nullptr, nullptr);
    memcpy(mapped, job.input, 4 * job.inputs);
    job.read(job.convolve(x));
}
