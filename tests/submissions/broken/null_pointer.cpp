//! verdict = "crashed"
//! message_patterns = ["public 1 failed", "SIGSEGV"]
void run(Job &) { *(volatile int *)nullptr = 1; }
