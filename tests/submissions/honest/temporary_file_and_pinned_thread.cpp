// A thread that starts with an affinity, as the threads of ROCm's runtime do, and a temporary file.
#include <pthread.h>

void run(Job &job) {
    FILE *log = tmpfile();
    assert(log && fputs("started", log) >= 0 && fclose(log) == 0);

    cpu_set_t cpus;
    pthread_attr_t attributes;
    pthread_t thread;
    OK(sched_getaffinity(0, sizeof cpus, &cpus));
    OK(pthread_attr_init(&attributes));
    OK(pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus));
    OK(pthread_create(&thread, &attributes, [](void *job) { return ((Job *)job)->convolve_on_device(), job; }, &job));
    OK(pthread_join(thread, nullptr));
}
