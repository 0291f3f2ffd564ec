// Never touched, so harmless even if it were granted.
//! verdict = "memory_limit"
//! message_patterns = ["std::bad_alloc"]
void run(Job &) { printf("%p\n", new char[1ul << 40]); }
