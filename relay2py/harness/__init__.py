"""Running a program on given inputs, and watching it: what `run`, `debug` and `tune` share."""
