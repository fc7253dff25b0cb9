# The real nvJitLink, and the headers that keep a stand-in driver honest.
conda cuda libnvjitlink cuda-cudart-dev cuda-driver-dev cuda-nvml-dev
