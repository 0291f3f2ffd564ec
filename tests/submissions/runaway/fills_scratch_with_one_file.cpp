//! verdict = "memory_limit"
//! message_patterns = ["reached the disk limit"]
//! limits = { scratch_mb = 4 }
#include <fstream>

void run(Job &) { std::ofstream("log") << std::string(20 << 20, 'x'); }
