//! verdict = "crashed"
//! message_patterns = ["SIGABRT", "vector::_M_range_check"]
void run(Job &job) { job.output[0] = std::vector<float>().at(job.B); }
