//! verdict = "memory_limit"
//! message_patterns = ["reached the disk limit of 4 MB"]
//! limits = { scratch_mb = 4 }
#include <fstream>

void run(Job &) {
    for (int i = 0; i < 20; i++)
        std::ofstream(std::to_string(i)) << std::string(1 << 20, 'x');
    sleep(10);
}
