//! verdict = "memory_limit"
//! message_patterns = ["limit of 200 MB of memory"]
//! limits = { host_memory_mb = 200 }
void run(Job &job) {
    std::vector<float> allocation(100 << 20, 1);
    sleep(10);
    job.output[0] = allocation[job.B];
}
