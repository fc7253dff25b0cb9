# The ROCm rig: Debian's HIP 5.2.3, and HIP 6.3.3 for MI300.
debian gcc libamdhip64-5 libdrm-dev
conda hip6 hip-runtime-amd=6.3.3
