//! verdict = "compile_error"
//! message_patterns = ["opencl-functions\\.cpp:4:\\d+: error: .*on_devise"]
void run(Job &job) {
    job.on_devise();
}
