// A SIGKILL would be mistaken for a machine failure, and the submission would be retried.
//! verdict = "wrong_answer"
#include <csignal>
#include <ctime>
#include <sys/resource.h>

void run(Job &) {
    const rlimit second = {1, 1};
    raise(SIGKILL);
    if (!setrlimit(RLIMIT_CPU, &second))
        while (clock() < 3 * CLOCKS_PER_SEC) {}
}
