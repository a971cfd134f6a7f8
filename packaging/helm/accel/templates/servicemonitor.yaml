{{- if .Values.policy.mounts }}
{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "accel.metadata" (list $ "") | nindent 2 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "accel.identity" $ | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .interval }}
      relabelings: # a node's series go on when its pod is replaced
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
{{- end }}
{{- end }}
{{- end }}
