# preload/cuda checks that a musl program still starts inside a job.
debian musl-tools
