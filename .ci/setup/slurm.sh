# The Slurm rig: Debian's Slurm 22.05. It starts its own daemons, in private namespaces.
debian slurm-wlm munge iproute2
