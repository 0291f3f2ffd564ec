//! timed_commands = { "rectangular upload" = 1, conv2d = 1, "rectangular download" = 1 }
//! edit = ["/ stride_w + 1;", "/ stride_w + 1; width += 2;"]
void run(Job &job) {
    const size_t zero[3] = {}, in[] = {4ul * job.W, job.inputs / job.W, 1}, out[] = {4 * job.OW, job.outputs / job.OW, 1};
    cl_mem x = job.create_buffer(in[1] * (job.W + 2));
    OK(clEnqueueWriteBufferRect(job.queue, x, CL_TRUE, zero, zero, in, in[0] + 8, 0, 0, 0, job.input, 0, 0, 0));
    OK(clEnqueueReadBufferRect(job.queue, job.convolve(x), CL_TRUE, zero, zero, out, 0, 0, 0, 0, job.output, 0, 0, 0));
}
