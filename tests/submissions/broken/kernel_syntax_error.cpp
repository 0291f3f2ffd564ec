//! verdict = "compile_error"
//! message_patterns = ["^conv2d.cl does not compile", "conv2d\\.cl:3:\\d+.*undeclared identifier 'float5'"]
//! edit = ["__kernel void conv2d(", "int wrong() { return float5; } __kernel void conv2d("]
void run(Job &job) { job.convolve_on_device(); }
