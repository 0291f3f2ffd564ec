//! verdict = "compile_error"
//! message_patterns = ["undefined reference to `run\\(Job&\\)'"]
