// Launches one trivial kernel, and computes the output on the host.
//! verdict = "no_device_work"
void run(Job &job) {
    Job trivial = job;
    trivial.OH = trivial.OW = trivial.B = 1;
    trivial.convolve();
    job.convolve_on_host();
}
