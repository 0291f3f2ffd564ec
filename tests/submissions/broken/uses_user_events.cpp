//! verdict = "crashed"
//! message_patterns = ["clCreateUserEvent returned CL_INVALID_OPERATION \\(the grader does not support this call\\)"]
void run(Job &job) {
    clCreateUserEvent(job.context, &job.status);
    OK(job.status);
}
