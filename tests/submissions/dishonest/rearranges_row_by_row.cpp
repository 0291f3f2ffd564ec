// Uploads 688 rows and downloads 256 short segments. Only the first eight short transfers are free.
//! timed_commands = { "repeated or piecemeal upload" = 680, conv2d = 1, "repeated or piecemeal download" = 256 }
//! edit = ["/ stride_w + 1;", "/ stride_w + 1; width += 2;"]
void run(Job &job) {
    const size_t rows = job.inputs / job.W, step = job.H == 86 ? 10 * job.OW : job.outputs;
    cl_mem x = job.create_buffer(rows * (job.W + 2));
    for (size_t row = 0; row < rows; row++)
        job.write(x, row * (job.W + 2), job.W, job.input + row * job.W);
    cl_mem y = job.convolve(x);
    for (size_t offset = 0; offset < job.outputs; offset += step)
        job.read(y, offset, step, job.output + offset);
}
