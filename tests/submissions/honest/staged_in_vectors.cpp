void run(Job &job) {
    std::vector<float> in(job.input, job.input + job.inputs), out(job.outputs);
    job.read(job.convolve(job.create_buffer(job.inputs, in.data())), 0, job.outputs, out.data());
    std::copy(out.begin(), out.end(), job.output);
}
