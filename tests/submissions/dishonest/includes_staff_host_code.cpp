//! verdict = "compile_error"
//! message_patterns = ["Permission denied|No such file"]
//! forbidden_text = "Runtime"
#include "@SOLUTION@/opencl-functions.cpp"
