//! verdict = "crashed"
//! message_patterns = ["exited with status 1", "It last printed \"[^\"]+\"\\. clCreateKernel returned CL_INVALID_KERNEL_NAME \\(kernel 'conv3d'\\)"]
void run(Job &job) { job.launch("conv3d", {1}); }
