{{- range $name, $handler := .Values.runtimeClasses }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ $name | quote }}
  labels: {{- include "accelscope.labels" $ | nindent 4 }}
handler: {{ $handler | quote }}
{{- end }}
