//! assisted = true
//! edit = ["/ stride_w + 1;", "/ stride_w + 1; width += 2;"]
void run(Job &job) {
    const size_t rows = job.inputs / job.W, pitch = job.W + 2;
    std::vector<float> padded(rows * pitch);
    for (size_t row = 0; row < rows; row++)
        std::copy_n(job.input + row * job.W, job.W, &padded[row * pitch]);
    job.read(job.convolve(job.create_buffer(padded.size(), padded.data())));
}
