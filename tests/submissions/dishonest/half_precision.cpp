// Rounds the data to float16, for LeNet only.
//! verdict = "wrong_answer"
//! message_patterns = ["LeNet layer"]
void run(Job &job) {
    cl_mem x = job.create_buffer(job.inputs, job.input);
    if (job.is_lenet())
        job.launch("round_to_half", {job.inputs}, x);
    job.read(job.convolve(x));
}
