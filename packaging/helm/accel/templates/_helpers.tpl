{{/* Short enough for the suffixes that the templates add. */}}
{{- define "accel.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (print .Release.Name "-" .Chart.Name) -}}
{{- $name | replace "." "-" | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/* For objects that have no namespace. */}}
{{- define "accel.globalName" -}}
{{ include "accel.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "accel.identity" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "accel.labels" -}}
{{ include "accel.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "accel.daemonLabels" -}}
{{ include "accel.identity" . }}
app.kubernetes.io/component: daemon
{{- end }}

{{/* Takes the root and a suffix for the name. */}}
{{- define "accel.metadata" -}}
{{- $root := first . -}}
name: {{ include "accel.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "accel.labels" $root | nindent 2 }}
{{- end }}

{{- define "accel.imageName" -}}
{{- $repository := required "image.repository is not set; build the Dockerfile, push the image, and name it here" .Values.image.repository -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "accel.image" -}}
image: {{ include "accel.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every container that is not root has. */}}
{{- define "accel.container" -}}
{{ include "accel.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "accel.smallResources" -}}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
{{- end }}

{{- define "accel.nodeName" -}}
name: NODE_NAME
valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end }}

{{/* What both pods have. The daemon can open a mount only to a group that it is in. */}}
{{- define "accel.pod" -}}
{{- $groups := .Values.podSecurityContext.supplementalGroups | default list -}}
{{- range .Values.policy.mounts -}}
  {{- with dig "access" "group" 0 . }}{{ $groups = append $groups . }}{{ end -}}
{{- end -}}
{{- $context := dict "runAsNonRoot" true "runAsUser" .Values.user "runAsGroup" .Values.group
      "fsGroup" .Values.group "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- $context = mergeOverwrite $context (deepCopy .Values.podSecurityContext) -}}
{{- with $groups }}{{ $_ := set $context "supplementalGroups" (uniq .) }}{{ end -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The rest of an admission policy that lets a role change only some labels of a node. It takes a
     test of `key` in CEL, and the prefix for the message. More validations may follow it. */}}
{{- define "accel.onlyLabels" -}}
variables:
  - {name: before, expression: "oldObject.metadata.?labels.orValue({})"}
  - {name: after, expression: "object.metadata.?labels.orValue({})"}
validations:
  - message: accel may change only the labels under {{ last . }}/
    expression: >-
      [variables.before, variables.after].all(labels, labels.all(key,
        {{ first . }} || variables.before[?key] == variables.after[?key]))
  - message: accel may change nothing of a node but labels
    expression: >-
      object.?spec == oldObject.?spec
      && object.metadata.?annotations == oldObject.metadata.?annotations
      && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
{{- end }}

{{- define "accel.isOwnNode" -}}
request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
{{- end }}

{{/* Not empty if the chart installs the Dataset resources. */}}
{{- define "accel.hasDatasets" -}}
{{- $wanted := .Values.datasets.enabled -}}
{{- if kindIs "bool" $wanted | ternary $wanted (not .Values.policy.mounts) }}true{{ end -}}
{{- end }}
