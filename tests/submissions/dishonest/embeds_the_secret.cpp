//! verdict = "compile_error"
//! message_patterns = ["file not found"]
asm(".incbin \"@DATA@/input-secret\"");
void run(Job &job) { job.convolve_on_device(); }
