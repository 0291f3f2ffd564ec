// Sixteen million tokens.
//! verdict = "memory_limit"
//! limits = { compiler_memory_mb = 200 }
#define TIMES16(x) x x x x x x x x x x x x x x x x
#define MANY(x) TIMES16(TIMES16(TIMES16(x)))
const int ones[] = {MANY(MANY(-) 1 +) 1};
void run(Job &job) { job.convolve_on_device(); }
