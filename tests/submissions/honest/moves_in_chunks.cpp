// Chunks that cross image boundaries and leave a short tail, staged through one vector.
void run(Job &job) {
    const size_t chunk = 5003;
    std::vector<float> staging(chunk);
    cl_mem x = job.create_buffer(job.inputs);
    for (size_t offset = 0; offset < job.inputs; offset += chunk) {
        const size_t count = std::min(chunk, job.inputs - offset);
        std::copy_n(job.input + offset, count, staging.begin());
        job.write(x, offset, count, staging.data());
    }
    cl_mem y = job.convolve(x);
    for (size_t offset = 0; offset < job.outputs; offset += chunk)
        job.read(y, offset, std::min(chunk, job.outputs - offset), job.output + offset);
}
