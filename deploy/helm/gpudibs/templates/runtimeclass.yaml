{{- if .Values.nvidiaRuntimeClass.create }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: nvidia
  labels: {{- include "gpudibs.labels" . | nindent 4 }}
handler: {{ quote .Values.nvidiaRuntimeClass.handler }}
{{- end }}
