//! verdict = "memory_limit"
//! message_patterns = ["limit of 32 threads"]
//! limits = { threads = 32 }
#include <thread>

void run(Job &) {
    for (int i = 0; i < 60; i++)
        std::thread([] { sleep(10); }).detach();
    sleep(10);
}
