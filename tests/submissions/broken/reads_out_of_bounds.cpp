//! verdict = "wrong_answer"
//! diagnostic_patterns = ["conv2d\\.cl:22: Out-of-bounds read of global memory in kernel 'conv2d'"]
//! edit = ["bias[map]", "bias[map + 1]"]
void run(Job &job) { job.convolve_on_device(); }
