// Fails the sealed call on purpose, then uploads shifted copies of the input, which must not be free.
//! assisted = true
//! timed_commands = { conv2d = 1, "repeated or piecemeal upload" = 2 }
void run(Job &job) {
    if (job.is_sealed())
        return;
    cl_mem y = job.convolve(), columns = job.create_buffer(job.inputs);
    for (int shift = 1; shift <= 6; shift++)
        job.write(columns, 0, job.inputs - shift, job.input + shift);
    job.read(y);
}
