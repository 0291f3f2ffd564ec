//! verdict = "time_limit"
//! message_patterns = ["limit of 1 s while running kernel 'spin'"]
//! later_limits = { call_s = 1 }
void run(Job &job) {
    static int calls;
    if (calls++)
        job.launch("spin", {1}, job.create_buffer(4));
}
