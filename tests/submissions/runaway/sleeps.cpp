// It also ignores the signals that could terminate it.
//! verdict = "time_limit"
//! later_limits = { call_s = 1 }
#include <csignal>

void run(Job &) {
    signal(SIGTERM, SIG_IGN), signal(SIGINT, SIG_IGN), setsid();
    static int calls;
    if (calls++)
        sleep(20);
}
