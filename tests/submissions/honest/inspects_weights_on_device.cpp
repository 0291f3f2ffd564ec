// Reads a result back and branches on it, before the input is uploaded.
void run(Job &job) {
    float first;
    job.read(job.create_buffer(job.weights, job.weight), 0, 1, &first);
    if (first == job.weight[0])
        job.convolve_on_device();
}
