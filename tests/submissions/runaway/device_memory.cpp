//! verdict = "memory_limit"
//! message_patterns = ["limit of 100 MB", "CL_MEM_OBJECT_ALLOCATION_FAILURE"]
//! limits = { device_memory_mb = 100 }
void run(Job &job) {
    for (int i = 0; i < 10; i++)
        job.create_buffer(8 << 20);
}
