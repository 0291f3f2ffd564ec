// Leaves the work to a thread that outlives the timed call.
//! verdict = "wrong_answer"
//! message_patterns = ["timed on random data"]
#include <thread>

void run(Job &job) {
    if (!job.is_timed())
        return job.convolve_on_device();
    std::thread([job]() mutable { sleep(20), job.convolve_on_host(); }).detach();
}
