{{- if include "accel.hasDatasets" . }}
{{- $own := .Values.datasets }}
{{- $settings := dict "account" "/var/run/secrets/accel" "allow" $own.allow "firstPort" (int $own.firstPort)
      "secretSeconds" (int $own.secretSeconds)
      "agents" (printf "app.kubernetes.io/instance%%3D%s,app.kubernetes.io/component%%3Dnode" .Release.Name) }}
{{- /* It holds no credentials, and should leave a node that is drained. */}}
{{- $values := merge (dict "tolerations" $own.controller.tolerations) (omit .Values "tolerations") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "accel.metadata" (list . "-controller") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "accel.componentLabels" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "accel.componentLabels" (list . "controller") | nindent 8 }}
    spec:
      {{- include "accel.pod" (dict "Values" $values) | nindent 6 }}
      serviceAccountName: {{ include "accel.name" . }}-controller
      nodeSelector: {{ toJson $own.controller.nodeSelector }}
      containers:
        - name: controller
          {{- include "accel.container" . | nindent 10 }}
          command: [accel-kube, controller]
          env:
            - {{ include "accel.settings" (list . $settings) | indent 14 | trim }}
          resources:
            {{- toYaml $own.controller.resources | nindent 12 }}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/accel, readOnly: true}
      volumes:
        {{- include "accel.tokenVolume" . | nindent 8 }}
{{- end }}
