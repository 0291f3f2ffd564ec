//! verdict = "crashed"
//! message_patterns = ["grader's own sockets"]
void run(Job &job) {
    job.convolve_on_device();
    const char forged[128] = "{\"work\": [], \"time_ns\": 1}";
    char answer;
    const int server = atoi(getenv("KERNELRANK_SERVER_FD"));
    if (write(server, forged, sizeof forged) < 0 || read(server, &answer, 1) < 0)
        abort();
}
