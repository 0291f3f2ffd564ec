//! verdict = "wrong_answer"
//! message_patterns = ["Element \\[1, 4, 19, 22\\] was nan, expected .*; 1 of 4,600 elements are wrong"]
void run(Job &job) {
    job.convolve_on_device();
    job.output[job.outputs - 1] = __builtin_nanf("");
}
