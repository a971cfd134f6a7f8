{{- if .Values.policy.mounts }}
apiVersion: v1
kind: Service
metadata:
  {{- include "accel.metadata" (list . "") | nindent 2 }}
spec:
  clusterIP: None
  # The daemons judge each other's health themselves, and sooner than a probe does.
  publishNotReadyAddresses: true
  selector:
    {{- include "accel.daemonLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.metrics.port }}, targetPort: metrics}
    {{- if .Values.cluster.enabled }}
    - {name: peers, port: {{ int .Values.cluster.port }}, targetPort: peers}
    {{- end }}
{{- end }}
