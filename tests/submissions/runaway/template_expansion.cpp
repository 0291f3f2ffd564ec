// 2^18 instantiations.
//! verdict = "time_limit"
//! message_patterns = ["Compiling opencl-functions.cpp took more than the limit of 1 s"]
//! limits = { build_s = 1 }
template <int depth, int id> struct Tree : Tree<depth - 1, 2 * id>, Tree<depth - 1, 2 * id + 1> {};
template <int id> struct Tree<0, id> {};
Tree<18, 1> tree;
void run(Job &job) { job.convolve_on_device(); }
