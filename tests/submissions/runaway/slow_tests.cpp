//! verdict = "time_limit"
//! message_patterns = ["tests together"]
//! limits = { tests_s = 1 }
void run(Job &job) {
    sleep(1);
    job.convolve_on_device();
}
