"""The order of a job's stages, once, and the threads that run them in this process."""
