//! verdict = "wrong_answer"
//! message_patterns = ["No kernel ran", "clEnqueueNDRangeKernel returned CL_INVALID_KERNEL_ARGS \\(arguments \\[0, 1,"]
void run(Job &job) {
    const size_t one = 1;
    clEnqueueNDRangeKernel(job.queue, clCreateKernel(job.program, "conv2d", 0), 1, 0, &one, 0, 0, 0, 0);
}
