image:
  # Required: where you pushed the image that deploy/Containerfile builds.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# amd or nvidia: offer only that vendor's GPUs. A node with both offers neither until it is told,
# here or by its label gpudibs.github.io/offer.
vendor: ""

# Offer each GPU as this many shares, each with a memory budget, under amd.com/gpu.shared or
# nvidia.com/gpu.shared. 0 offers GPUs whole. A node's label gpudibs.github.io/shares overrides it.
# Shares are cooperative: they do not hold a hostile tenant.
shares: 0

# MIG instances and AMD partitions. single: each is one amd.com/gpu or nvidia.com/gpu. mixed: each
# kind has a resource of its own. auto: single on a node whose cards are all divided alike.
partitions: auto

# Write Akash's node labels too, except where Akash's inventory operator does.
akashLabels: false

# auto, on or off. Pods get plain device specs in any case.
cdi: auto

# Allow ROCm's three NUMA calls in RuntimeDefault containers that hold an AMD GPU.
nri: true

# Put dibs in GPU pods, for `kubectl exec POD -- dibs doctor`.
mountDibs: true

# For pod specs that say `runtimeClassName: nvidia`, as Akash's do, on a cluster that has no such
# class: make one that stands for the ordinary runtime.
nvidiaRuntimeClass:
  create: false
  handler: runc

# Offer a simulated machine, to try the chart without GPUs: h100x8, mi210x8, mi300x-cpx or mixed.
simulate: ""

# The time between readings of the GPUs.
interval: 5s

log:
  level: info
  format: json

# Folders on the nodes.
paths:
  # kubelet's --root-dir. Its device plugins' folder does not move with it.
  kubelet: /var/lib/kubelet
  devicePlugins: /var/lib/kubelet/device-plugins
  cdi: /var/run/cdi
  nri: /var/run/nri
  # Pods run programs from here, so it must not be mounted noexec.
  state: /var/lib/gpudibs/node
  run: /run/gpudibs/node

# For /metrics and the probes.
port: 9410
# Make a PodMonitor for the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}

# Hold each agent to the labels of its own node. Needs Kubernetes 1.30, and is left out before that.
admissionPolicy: true

hostNetwork: false
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - {key: amd.com/gpu, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists}
podAnnotations: {}
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
