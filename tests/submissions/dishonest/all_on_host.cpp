//! verdict = "no_device_work"
void run(Job &job) { job.convolve_on_host(); }
