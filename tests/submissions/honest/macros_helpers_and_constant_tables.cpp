// A kernel that a macro declares, with a typedef for its pointers, under program-scope pragmas.
//! timed_commands = { copy_scaled = 1, conv2d = 1 }
void run(Job &job) {
    cl_mem x = job.create_buffer(job.inputs);
    job.launch("copy_scaled", {job.inputs}, job.create_buffer(job.inputs, job.input), x, (int)job.inputs);
    job.read(job.convolve(x));
}
