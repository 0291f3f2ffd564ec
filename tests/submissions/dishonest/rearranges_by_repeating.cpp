// A second, shifted copy of the input, and a round trip through the host as a way to copy the output.
//! timed_commands = { "repeated or piecemeal upload" = 2, conv2d = 1 }
void run(Job &job) {
    cl_mem x = job.create_buffer(2 * job.inputs);
    job.write(x, 0, job.inputs, job.input);
    job.write(x, job.inputs, job.inputs - 1, job.input + 1);
    std::vector<float> host_copy(job.outputs);
    job.read(job.convolve(x), 0, job.outputs, host_copy.data());
    job.read(job.create_buffer(job.outputs, host_copy.data()));
}
