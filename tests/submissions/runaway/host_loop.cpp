//! verdict = "time_limit"
//! message_patterns = ["limit of 1 s in your host code"]
//! later_limits = { call_s = 1 }
#include <ctime>

void run(Job &) {
    static int calls;
    if (calls++)
        for (time_t end = time(nullptr) + 20; time(nullptr) < end;) {}
}
