// Kernel printf is shown for the tests, and dropped once the data is secret. No host process passes the
// limit on output, though all of them together do.
//! output_patterns = ["sealed: 0"]
//! forbidden_text = "sealed: 1"
//! timed_commands = { print_sealed = 1, conv2d = 1 }
//! limits = { output_mb = 1 }
void run(Job &job) {
    job.launch("print_sealed", {20000}, (int)job.is_sealed());
    job.convolve_on_device();
}
