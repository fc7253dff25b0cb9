# The peer in make bench.
debian task-spooler
