"""The jobs that wait and run, and the memory that they take."""
