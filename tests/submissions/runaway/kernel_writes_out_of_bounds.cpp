//! verdict = "crashed"
//! message_patterns = ["SIGSEGV.* while running kernel 'write_out_of_bounds'"]
//! diagnostic_patterns = ["conv2d\\.cl:25: Out-of-bounds write of global memory in kernel 'write_out_of_bounds'"]
void run(Job &job) { job.launch("write_out_of_bounds", {1}, job.create_buffer(4)); }
