"""What runs in the child process. Nothing outside this package imports it."""
