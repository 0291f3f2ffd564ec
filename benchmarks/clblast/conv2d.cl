// CLBlast brings its own kernels.
