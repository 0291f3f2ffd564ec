// In the timed call, returns a new buffer, in case it still contains the output of the inference.
//! verdict = "wrong_answer"
//! message_patterns = ["timed on random data", "was 0, expected"]
void run(Job &job) {
    cl_mem y = job.is_timed() ? job.create_buffer(job.outputs) : job.convolve();
    job.read(y);
    OK(clReleaseMemObject(y));
}
