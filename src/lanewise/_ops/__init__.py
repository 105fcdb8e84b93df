"""The built-in operators, one family to a file. Each is written as a kernel is."""
