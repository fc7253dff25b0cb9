apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpudibs.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpudibs.labels" . | nindent 4 }}
---
# The agent reads no pods: it learns from kubelet's socket which ones hold devices.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpudibs.name" . }}
  labels: {{- include "gpudibs.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gpudibs.name" . }}
  labels: {{- include "gpudibs.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "gpudibs.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "gpudibs.name" . }}, namespace: {{ .Release.Namespace | quote }}}
