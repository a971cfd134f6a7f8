{{/* What the DaemonSet of the mounts and that of the Datasets have in common. */}}

{{- define "accel.updateStrategy" -}}
updateStrategy:
  rollingUpdate:
    maxSurge: 0 # one daemon uses a node's directories at a time
    maxUnavailable: {{ toJson .Values.maxUnavailable }}
{{- end }}

{{- define "accel.placement" -}}
terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
{{- range $key := list "priorityClassName" "nodeSelector" "affinity" }}
{{- with get $.Values $key }}
{{- dict $key . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "accel.nodeEnv" -}}
- {{ include "accel.nodeName" . | indent 2 | trim }}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- with .Values.env }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}

{{- define "accel.credentialsEnv" -}}
{{- with list (.Values.credentials.env | empty | ternary "" (print (include "accel.name" .) "-credentials")) .Values.credentials.envSecret | compact }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}

{{- define "accel.ownMounts" -}}
{{- if .Values.credentials.fileSecret }}
- {name: credentials, mountPath: /etc/accel/credentials, readOnly: true}
{{- end }}
{{- with .Values.volumeMounts }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}

{{- define "accel.secretVolumes" -}}
{{- if .Values.cluster.enabled }}
- name: cluster
  secret:
    secretName: {{ .Values.cluster.secret | default (print (include "accel.name" .) "-cluster") | quote }}
    defaultMode: 0440
{{- end }}
{{- with .Values.credentials.fileSecret }}
- name: credentials
  secret:
    secretName: {{ quote . }}
    defaultMode: 0440
{{- end }}
{{- end }}

{{/* Azure gives its workload identity only to a pod with this label. */}}
{{- define "accel.podLabels" -}}
{{- $labels := deepCopy .Values.podLabels -}}
{{- if hasKey .Values.serviceAccount.annotations "azure.workload.identity/client-id" -}}
  {{- $labels = merge $labels (dict "azure.workload.identity/use" "true") -}}
{{- end -}}
{{- with $labels }}{{ toYaml . }}{{ end -}}
{{- end }}

{{- define "accel.tokenVolume" -}}
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt}
{{- end }}

{{- define "accel.nodeMounts" -}}
- {name: run, mountPath: /run/accel}
{{- range $number, $disk := .Values.cache.disks }}
- {name: disk-{{ $number }}, mountPath: {{ quote $disk.path }}}
{{- end }}
{{- end }}
