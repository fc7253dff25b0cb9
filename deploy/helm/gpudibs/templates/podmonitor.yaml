{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpudibs.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpudibs.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "gpudibs.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # pod and namespace name the GPU's holder, not the agent.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
