// The host program's main loop: for each request from the judge, call the assignment's entry point on
// arrays in shared memory. worker/judge/host.py is the other end. Like libOpenCL, this code is not trusted.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>
#include <sys/socket.h>
#include <unistd.h>

extern "C" char *kernelrank_host_shared_memory;
void kernelrank_entry(float *const *arrays, const int *sizes);

constexpr int MAX_ARRAYS = 8, MAX_SIZES = 32;
constexpr char READY = 'R', DONE = 'D', OUT_OF_MEMORY = 'M';

struct Request {
    uint64_t offsets[MAX_ARRAYS];
    int32_t sizes[MAX_SIZES];
};

// glibc's tmpfile ignores TMPDIR and uses /tmp, which the sandbox denies.
extern "C" __attribute__((weak)) FILE *tmpfile() {
    char path_template[] = "tmpfile-XXXXXX";
    const int fd = mkstemp(path_template);
    return fd < 0 || unlink(path_template) ? nullptr : fdopen(fd, "w+");
}

// Linked with --wrap=main, so that a main() left in the student's file does not cause a link error.
extern "C" int __wrap_main() {
    const char *fd_text = getenv("KERNELRANK_JUDGE_FD");
    const int judge_fd = fd_text ? atoi(fd_text) : -1;
    setvbuf(stdout, nullptr, _IOLBF, 0);  // Line buffering preserves the output that precedes a crash.

    char state = READY;
    Request request;
    while (write(judge_fd, &state, 1) == 1 && recv(judge_fd, &request, sizeof request, MSG_WAITALL) == sizeof request) {
        float *arrays[MAX_ARRAYS];
        for (int i = 0; i < MAX_ARRAYS; i++)
            arrays[i] = reinterpret_cast<float *>(kernelrank_host_shared_memory + request.offsets[i]);
        try {
            kernelrank_entry(arrays, request.sizes);
            state = DONE;
        } catch (const std::bad_alloc &) {
            state = OUT_OF_MEMORY;
        }
        std::cout.flush();
        fflush(nullptr);
    }
    _exit(0);
}
