//! verdict = "memory_limit"
//! message_patterns = ["The device printed more than the limit of 1 MB"]
//! limits = { output_mb = 1 }
void run(Job &job) { job.launch("print_line", {200000}); }
