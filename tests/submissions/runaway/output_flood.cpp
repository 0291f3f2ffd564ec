//! verdict = "memory_limit"
//! message_patterns = ["printed more than the limit of 2 MB"]
//! output_patterns = ["bytes omitted"]
//! limits = { output_mb = 2 }
void run(Job &) {
    for (int i = 0; i < 400000; i++)
        puts("all work and no play makes a very long log");
}
