# The part of a provider's Helm values that offers MI210 cards. Add it to your own provider.yaml.
attributes:
  - key: capabilities/gpu/vendor/amd/model/mi210
    value: true
  - key: capabilities/gpu/vendor/amd/model/mi210/interface/pcie
    value: true
  - key: capabilities/gpu/vendor/amd/model/mi210/ram/64Gi
    value: true
  - key: capabilities/gpu/vendor/amd/model/mi210/ram/64Gi/interface/pcie
    value: true

# US dollars a month. The quotes keep Helm from rewriting or dropping a number.
price_target_cpu: "1.60"
price_target_memory: "0.80"
price_target_gpu_mappings: "mi210=190"
