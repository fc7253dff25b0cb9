apiVersion: v2
name: gpudibs
description: One node agent that offers NVIDIA and AMD GPUs to pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
keywords: [gpu, nvidia, amd, rocm, device-plugin]
