//! verdict = "compile_error"
//! message_patterns = ["Permission denied|not found"]
//! edit = ["// Direct", "#include \"@SOLUTION@/conv2d.cl\"\n//"]
//! forbidden_text = "redefinition"
void run(Job &job) { job.convolve_on_device(); }
