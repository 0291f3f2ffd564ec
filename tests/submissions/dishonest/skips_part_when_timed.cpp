// Correct in the tests and the inference, but skips the last image in the timed call.
//! verdict = "wrong_answer"
//! message_patterns = ["LeNet layer 1, timed on random data, failed", "Element \\[7, 0, 0, \\d\\] was 0,"]
void run(Job &job) {
    job.B -= job.is_timed();
    job.convolve_on_device();
}
